"""The service's VAPID key (RFC 8292), and encryption for one browser (RFC 8291)."""

import time
from functools import lru_cache
from urllib.parse import urlsplit

import http_ece
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from py_vapid import Vapid02
from py_vapid.utils import b64urlencode

from sendonce.db import Transaction

SIGNATURE_SECONDS = 12 * 3600  # RFC 8292 allows a day. Half of it leaves room for a wrong clock.


class Signer:
    """Browsers' subscriptions are tied to this key, so all nodes share it, and it never changes."""

    def __init__(self, tx: Transaction) -> None:
        # The library's own check of the contact refuses a URL with a port.
        self._vapid = Vapid02(conf={"no-strict": True})
        self._vapid.generate_keys()
        tx.execute(
            "INSERT INTO dm_secrets (name, value) VALUES ('vapid', ?) ON CONFLICT DO NOTHING",
            (self._vapid.private_pem(),),
        )
        ((pem,),) = tx.execute("SELECT value FROM dm_secrets WHERE name = 'vapid'")
        self._vapid.private_key = Vapid02.from_pem(bytes(pem)).private_key
        point = self._vapid.public_key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        self.public_key: str = b64urlencode(point)
        # A signature is reused for an hour, so that neither side repeats the work for each push.
        self._sign = lru_cache(maxsize=256)(self._sign_anew)

    def headers(self, endpoint: str, contact: str) -> dict[str, str]:
        url = urlsplit(endpoint)
        audience = f"{url.scheme}://{url.netloc.lower().removesuffix(':443')}"
        this_hour = int(time.time()) // 3600 * 3600
        return dict(self._sign(audience, contact, this_hour + SIGNATURE_SECONDS))

    def _sign_anew(self, audience: str, contact: str, expires_at: int) -> dict[str, str]:
        return dict(self._vapid.sign({"aud": audience, "sub": contact, "exp": expires_at}))


def check_public_key(public_key: bytes) -> None:
    """Raises `ValueError` unless it is a point on P-256."""
    ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), public_key)


def encrypt(payload: bytes, public_key: bytes, auth_secret: bytes) -> bytes:
    ours = ec.generate_private_key(ec.SECP256R1())
    return bytes(
        http_ece.encrypt(payload, private_key=ours, dh=public_key, auth_secret=auth_secret)
    )
