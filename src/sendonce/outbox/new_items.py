"""From a caller's arguments to a checked item."""

import hashlib
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Literal, TypedDict

from sendonce.errors import InvalidInputError
from sendonce.outbox.bodies import INLINE_BYTES
from sendonce.outbox.item_view import ItemView
from sendonce.outbox.keys import new_key
from sendonce.protocol import headers as wire
from sendonce.protocol.target import destination_of
from sendonce.rules.item import Item
from sendonce.rules.policy import Duration, Policy, seconds

MAX_KIND_LENGTH = 8000
MAX_NAME_LENGTH = 255
MAX_HEADERS_LENGTH = 8000

_KEY = re.compile(r"[A-Za-z0-9_.:-]{8,128}")
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_CREDENTIALS = {"authorization", "proxy-authorization", "cookie", "x-api-key", "api-key"}
_OURS = {wire.KEY, wire.WRITTEN_AT, wire.OWNER, "host", "content-length", "transfer-encoding"}
_YEAR_9000 = 221_845_392_000

Decide = Callable[[list[ItemView]], ItemView | Literal["hold"] | None]


class AddOptions(TypedDict, total=False):
    lane: str | None
    owner: str | None
    key: str | None
    headers: Mapping[str, str] | None
    written_at: datetime | float | None
    ask_after: Duration | None
    decide: Decide | None
    using: object


def new_item(
    kind: str,
    options: AddOptions,
    now: float,
    policy: Policy,
    *,
    body: bytes | None,
    size: int,
    essence: bytes,
    content_type: str | None = None,
) -> Item:
    """`essence` is equal for equal bodies. A large body is left out, to be stored in parts."""
    if unknown := options.keys() - AddOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
    kind = checked_name("kind", kind, MAX_KIND_LENGTH)
    key, owner, lane = options.get("key"), options.get("owner"), options.get("lane")
    headers = _checked_headers(options.get("headers"))
    written_at = _checked_time(options.get("written_at"), now)
    ask_after = options.get("ask_after")
    ask_by = None if ask_after is None else written_at + seconds("ask_after", ask_after, zero=True)
    described = f"{kind}\n{content_type}\n{sorted(headers.items()) if headers else ''}\n"
    is_inline = body is not None and size <= INLINE_BYTES
    return Item(
        id=0,
        key=new_key() if key is None else _checked_key(key),
        kind=kind,
        written_at=written_at,
        digest=hashlib.sha256(described.encode() + essence).digest()[:16],
        size=size,
        body=body if is_inline else None,
        parts=None if is_inline else new_key(),
        owner=checked_owner(owner),
        lane=None if lane is None else checked_name("lane", lane),
        destination=destination_of(kind),
        strict_order=policy.strict_order,
        turn_at=now,
        touched=key is not None,
        key_given=key is not None,
        ask_by=None if ask_by == float("inf") else ask_by,
        headers=headers,
        content_type=content_type,
    )


def checked_name(what: str, name: object, longest: int = MAX_NAME_LENGTH) -> str:
    if type(name) is not str and isinstance(name, str):
        name = str.__str__(name)
    if not isinstance(name, str):
        raise InvalidInputError(f"{what} must be a string; got {type(name).__name__}.")
    if not 0 < len(name) <= longest or _NOT_TEXT.search(name):
        raise InvalidInputError(
            f"{what} must be 1 to {longest} characters, none a control character; "
            f"got {name[:60]!r}."
        )
    return name


def checked_owner(owner: object) -> str | None:
    return None if owner is None else checked_name("owner", owner)


def is_key(text: str) -> bool:
    return _KEY.fullmatch(text) is not None


def _checked_key(key: object) -> str:
    if not isinstance(key, str) or not is_key(key):
        raise InvalidInputError(
            f"A key is a string of 8 to 128 of A-Z a-z 0-9 _ . : -; got {key!r:.140}."
        )
    return str.__str__(key)


def _checked_time(written_at: object, now: float) -> float:
    if written_at is None:
        return now
    if isinstance(written_at, datetime):
        if written_at.utcoffset() is None:
            raise InvalidInputError("written_at needs a time zone, as in datetime.now(UTC).")
        written_at = written_at.timestamp()
    if isinstance(written_at, bool) or not isinstance(written_at, int | float):
        raise InvalidInputError("written_at must be a datetime, or seconds since 1970.")
    if not 0 <= written_at < _YEAR_9000:
        raise InvalidInputError(f"written_at is not from 1970 to 9000: {written_at} seconds.")
    return float(written_at)


def _checked_headers(given: object) -> dict[str, str] | None:
    if given is None:
        return None
    headers = wire.checked_headers(given)
    if secret := headers.keys() & _CREDENTIALS:
        raise InvalidInputError(
            f"The {min(secret)} header would be stored in the queue. "
            "Give credentials to Http(headers=...), which reads them at each attempt."
        )
    if ours := headers.keys() & _OURS:
        raise InvalidInputError(f"sendonce sets the {min(ours)} header itself.")
    if sum(map(len, [*headers, *headers.values()])) > MAX_HEADERS_LENGTH:
        raise InvalidInputError(f"An item's headers may be {MAX_HEADERS_LENGTH} characters in all.")
    return headers or None
