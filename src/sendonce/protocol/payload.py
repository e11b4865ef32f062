"""A payload is plain JSON: what arrives is exactly what was added, or the add is refused."""

import math

import msgspec

from sendonce.errors import InvalidInputError

MAX_PAYLOAD_BYTES = 8 * 1024 * 1024
MAX_PAYLOAD_DEPTH = 64

_TOO_LARGE = f"The payload is larger than {MAX_PAYLOAD_BYTES >> 20} MiB as JSON."


class _NotJsonError(Exception):
    def __init__(self, fault: str) -> None:
        self.fault = fault
        self.path = ""


def encode_payload(payload: object) -> bytes:
    try:
        _least_size(payload, 0)
        body = _encode(payload)
    except _NotJsonError as error:
        raise InvalidInputError(f"payload{error.path[:200]} {error.fault}.") from None
    except ValueError as error:  # A whole number with more digits than Python will print.
        raise InvalidInputError(str(error)) from None
    if len(body) > MAX_PAYLOAD_BYTES:
        raise InvalidInputError(_TOO_LARGE)
    return body


def canonical_payload(payload: object) -> bytes:
    """The same bytes for checked payloads that differ only in the order of their keys."""
    return _encode_sorted(payload)


def _plain(value: object) -> object:
    """msgspec takes no subclass of a scalar, such as NumPy's float64."""
    return str.__str__(value) if isinstance(value, str) else value.real  # type: ignore[attr-defined]


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
_encode_sorted = msgspec.json.Encoder(enc_hook=_plain, order="sorted").encode


def _least_size(value: object, depth: int) -> int:
    """Check a value. Its size is counted on the way, so that a huge one is refused early."""
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise _NotJsonError("holds a lone surrogate, which is not text") from None
        return len(value) + 2
    if value is None or isinstance(value, int):
        return 1
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _NotJsonError(f"is {value}, which JSON cannot hold")
        return 1
    if not isinstance(value, dict | list | tuple):
        raise _NotJsonError(f"is of type {type(value).__name__}, which JSON cannot hold")
    if depth == MAX_PAYLOAD_DEPTH:
        raise _NotJsonError(f"is nested deeper than {MAX_PAYLOAD_DEPTH}, or contains itself")

    size = 2
    is_object = isinstance(value, dict)
    for step, child in value.items() if isinstance(value, dict) else enumerate(value):
        if is_object and not isinstance(step, str):
            raise _NotJsonError(f"has the key {step!r}, and JSON keys must be strings")
        try:
            if is_object and not step.isascii():  # type: ignore[union-attr]
                _least_size(step, depth)
            size += _least_size(child, depth + 1)
        except _NotJsonError as error:
            error.path = f"[{step!r}]{error.path}"
            raise
        if size > MAX_PAYLOAD_BYTES:
            raise InvalidInputError(_TOO_LARGE)
    return size
