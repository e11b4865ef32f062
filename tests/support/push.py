"""A push service on loopback, which checks signatures, and browsers that decrypt what it gets.

    with running(path, private_push=True) as dm, PushService() as service:
        device = service.subscribe()
        bob.put("/push", json=device.subscription)
        ada.send(bob, "Hello")
        assert device.next().payload["text"] == "Hello"

It follows RFC 8188, 8291 and 8292 by itself, and shares no push library with DM.
"""

import base64
import json
import os
import queue
import re
import time
from contextlib import ExitStack
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.servers import serving


class Push(NamedTuple):
    payload: dict
    headers: dict
    signed_by: str  # The VAPID public key.
    claims: dict
    status: int  # What it was answered with.


class Device:
    def __init__(self, endpoint):
        self.status = 201  # What the push service answers for it.
        self.pushes = queue.Queue()
        self._key, self._auth = ec.generate_private_key(ec.SECP256R1()), os.urandom(16)
        public = self._key.public_key()
        self._point = public.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        keys = {"p256dh": _encode(self._point), "auth": _encode(self._auth)}
        self.subscription = {"endpoint": endpoint, "expirationTime": None, "keys": keys}

    def next(self):
        """Waits for the next push."""
        return self.pushes.get(timeout=20)

    def decrypt(self, body):
        salt, theirs, record = body[:16], body[21 : 21 + body[20]], body[21 + body[20] :]
        shared = self._key.exchange(ec.ECDH(), _public_key(theirs))
        info = b"WebPush: info\0" + self._point + theirs
        secret = HKDF(SHA256(), 32, self._auth, info).derive(shared)
        key = HKDF(SHA256(), 16, salt, b"Content-Encoding: aes128gcm\0").derive(secret)
        nonce = HKDF(SHA256(), 12, salt, b"Content-Encoding: nonce\0").derive(secret)
        padded = AESGCM(key).decrypt(nonce, record, None).rstrip(b"\0")
        assert padded.endswith(b"\2"), "A push is one record, which is the last."
        return json.loads(padded[:-1])


class PushService:
    def __init__(self):
        self._devices = {}
        self._stack = ExitStack()

    def subscribe(self):
        path = f"/push/{os.urandom(8).hex()}"
        self._devices[path] = Device(self.url + path)
        return self._devices[path]

    async def _app(self, scope, receive, send):
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message["body"], message.get("more_body")
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        status = self._take(self._devices[scope["path"]], headers, body)
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body"})

    def _take(self, device, headers, body):
        if len(body) > 4096:
            return 413
        if not headers["ttl"].isdecimal() or headers["content-encoding"] != "aes128gcm":
            return 400
        signed, signature, key = re.fullmatch(
            r"vapid t=([\w-]+\.[\w-]+)\.([\w-]+), ?k=([\w-]+)", headers["authorization"]
        ).groups()
        header, claims = (json.loads(_decode(part)) for part in signed.split("."))
        r, s = (int.from_bytes(half) for half in (_decode(signature)[:32], _decode(signature)[32:]))
        try:
            verify = _public_key(_decode(key)).verify
            verify(encode_dss_signature(r, s), signed.encode(), ec.ECDSA(SHA256()))
        except InvalidSignature:
            return 403
        is_current = 0 < claims["exp"] - time.time() <= 86400
        if header["alg"] != "ES256" or claims["aud"] != self.url or not is_current:
            return 403
        status = device.status
        device.pushes.put(Push(device.decrypt(body), headers, key, claims, status))
        return status

    def __enter__(self):
        self.url = self._stack.enter_context(serving(self._app, lifespan="off", interface="asgi3"))
        return self

    def __exit__(self, *_):
        self._stack.close()


def _public_key(point):
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)


def _encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _decode(text):
    return base64.urlsafe_b64decode(text + "==")
