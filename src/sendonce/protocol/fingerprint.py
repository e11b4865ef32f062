"""Whether two requests are the same request."""

import decimal
import hashlib
from collections.abc import Mapping
from email.message import Message
from typing import Any

import msgspec

from sendonce.errors import InvalidInputError
from sendonce.protocol.headers import media_type

VERSION = b"\x01"
MAX_JSON_DEPTH = 128
# JavaScript spells out a whole float up to here. Any further, and 1e99 would swell twentyfold.
_MOST_WHOLE_DIGITS = 21

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def _exact_number(text: str) -> int | float | decimal.Decimal:
    """One spelling for each value: 1.50 is 1.5, 1.0 is 1, and no digit is rounded away."""
    # A float holds 15 digits, and in this range it prints as the slower, larger Decimal would.
    if len(text) <= 15 and 1e-4 <= abs(short := float(text)) < 1e15:
        return int(short) if short.is_integer() else short
    number = _EXACT.normalize(decimal.Decimal(text))
    is_whole = number.adjusted() < _MOST_WHOLE_DIGITS and number == number.to_integral_value()
    return int(number) if is_whole else number


_decode = msgspec.json.Decoder(float_hook=_exact_number).decode
_encode_sorted = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def fingerprint(
    method: str, path: str, query: str, headers: Mapping[str, str], body: bytes
) -> bytes:
    """Raises `InvalidInputError` for a body that says it is JSON and is not."""
    media = media_type(headers)
    if body and (media == "application/json" or media.endswith("+json")):
        parts = [_encode_sorted(_json_value(body))]
    elif media.startswith("multipart/") and (boundary := _boundary(headers["content-type"])):
        parts = body.split(b"--" + boundary)
    else:
        parts = [body]
    line = [field.encode(errors="surrogatepass") for field in (method, path, query)]
    digest = hashlib.sha256()
    for part in line + parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return VERSION + digest.digest()


def without_bom(body: bytes) -> bytes:
    return body.removeprefix(b"\xef\xbb\xbf")


def _json_value(body: bytes) -> Any:
    too_deep = f"The body is nested deeper than {MAX_JSON_DEPTH}."
    try:
        value = _decode(without_bom(body))
    except RecursionError:
        raise InvalidInputError(too_deep) from None
    except (ValueError, ArithmeticError) as error:
        raise InvalidInputError(f"The body is not valid JSON: {error}.") from None
    if body.count(b"[") + body.count(b"{") > MAX_JSON_DEPTH and _is_too_deep(value):
        raise InvalidInputError(too_deep)
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_JSON_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return bool(level)


def _boundary(content_type: str) -> bytes:
    message = Message()
    message["content-type"] = content_type
    try:
        return (message.get_boundary() or "").encode(errors="replace")
    except ValueError:
        raise InvalidInputError("The Content-Type's boundary is malformed.") from None
