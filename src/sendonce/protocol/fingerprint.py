"""Whether two requests are the same request. Fingerprints are stored, so they may never change."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.message import Message
from itertools import chain

from sendonce.protocol.batch import gunzipped
from sendonce.protocol.canonical_json import canonical_json
from sendonce.protocol.headers import media_type

VERSION = b"\x01"
_MAX_UNPACKED_BYTES = 16 * 1024 * 1024


def fingerprint(
    method: str, path: str, query: str, headers: Mapping[str, str], body: bytes
) -> bytes:
    """JSON counts by its value, a multipart body by its parts, and any other by its bytes.

    So does a body that cannot be parsed, since only the application can tell if that is wrong.
    """
    line = [field.encode(errors="surrogatepass") for field in (method, path, query)]
    digest = hashlib.sha256()
    for part in chain(line, _parts(headers, body)):
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return VERSION + digest.digest()


def without_bom(body: bytes) -> bytes:
    return body.removeprefix(b"\xef\xbb\xbf")


def _parts(headers: Mapping[str, str], body: bytes) -> Iterable[bytes | bytearray]:
    media = media_type(headers)
    with suppress(ValueError, ArithmeticError):
        if body and (media == "application/json" or media.endswith("+json")):
            # One attempt may be gzipped, and the next travel plain in a batch.
            if headers.get("content-encoding", "").lower() == "gzip":
                with suppress(ValueError):
                    body = gunzipped(body, _MAX_UNPACKED_BYTES)
            return [canonical_json(without_bom(body))]
        if media.startswith("multipart/"):
            message = Message()
            message["content-type"] = headers["content-type"]
            if boundary := message.get_boundary():
                return _split(body, b"--" + boundary.encode(errors="replace"))
    return [body]


def _split(body: bytes, separator: bytes) -> Iterator[bytes]:
    """`bytes.split`, without holding millions of parts at once."""
    start = 0
    while (end := body.find(separator, start)) >= 0:
        yield body[start:end]
        start = end + len(separator)
    yield body[start:]
