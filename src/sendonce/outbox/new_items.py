"""From a caller's arguments to a checked item."""

import hashlib
import math
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, Literal, TypedDict

from msgspec.structs import replace

from sendonce.errors import InvalidInputError
from sendonce.outbox.files import Copied
from sendonce.outbox.item_view import ItemView
from sendonce.protocol import headers as wire
from sendonce.protocol.payload import canonical_payload, encode_payload
from sendonce.protocol.target import origin_of
from sendonce.rules.item import Item, checksum_of
from sendonce.rules.policy import Duration, Policy, seconds
from sendonce.stores.bodies import INLINE_BYTES, split_into_parts
from sendonce.stores.keys import new_key
from sendonce.stores.rows import MAX_ORIGIN_LENGTH
from sendonce.transports.destination import checked_to

MAX_KIND_LENGTH = 8000
MAX_NAME_LENGTH = 255
MAX_HEADERS_LENGTH = 8000

_KEY = re.compile(r"[A-Za-z0-9_.:-]{8,128}")
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_CREDENTIALS = {"authorization", "proxy-authorization", "cookie", "x-api-key", "api-key"}
_TAKES_NO_BODY = re.compile(r"\s*(get|head|delete) +(/|\?|http)", re.IGNORECASE | re.ASCII)
_RANDOM_BOUNDARY = re.compile(r"(?<=^multipart/form-data); boundary=[0-9a-f]{32}$")
_YEAR_9000 = 221_845_392_000

Decide = Callable[[list[ItemView]], ItemView | Literal["hold"] | None]


class AddOptions(TypedDict, total=False):
    """`Outbox.add` explains them."""

    lane: str | None
    to: str | None
    owner: str | None
    key: str | None
    headers: Mapping[str, str] | None
    written_at: datetime | float | None
    ask_after: Duration | None
    decide: Decide | None
    using: object


def blank_item(kind: str, options: AddOptions, now: float, policy: Policy) -> Item:
    """An item with everything but its body, and its key unless that is given."""
    if not isinstance(kind, str):
        raise InvalidInputError(f"kind must be a string; got {type(kind).__name__}.")
    item = _blank_of_kind(kind, policy.strict_order)
    fields: dict[str, Any] = {"written_at": now}
    for name, value in options.items():
        if name not in _CHECKS:
            raise TypeError(f"Unexpected keyword argument {name!r}.")
        if value is not None and (check := _CHECKS[name]):
            fields[name] = check(value)
    if "key" in fields:
        fields.update(key_given=True, touched=True)
    fields.pop("decide", None)
    ask_after = fields.pop("ask_after", math.inf)
    if ask_after != math.inf:
        fields["ask_by"] = fields["written_at"] + ask_after
    return replace(item, **fields)


@lru_cache(maxsize=256)
def _blank_of_kind(kind: str, strict_order: bool) -> Item:
    kind = checked_name("kind", kind, MAX_KIND_LENGTH)
    if len(origin_of(kind)) > MAX_ORIGIN_LENGTH:
        raise InvalidInputError(
            f"The host in this kind's URL is too long: with its scheme and port, it may have "
            f"{MAX_ORIGIN_LENGTH} characters."
        )
    return Item(kind, 0, 0, None, strict_order=strict_order)


def with_payload(blank: Item, payload: object) -> tuple[Item, list[bytes]]:
    """A checked copy: the item, and the parts of its body if that is too large to go inside it."""
    if blank.headers and "json" not in blank.headers.get("content-type", "json").lower():
        raise InvalidInputError(
            f"A payload is JSON, and this item's Content-Type is {blank.headers['content-type']}. "
            "Give a Form for a form, or use add_file for other bytes."
        )
    has_no_body = payload is None and _TAKES_NO_BODY.match(blank.kind)
    body = b"" if has_no_body else encode_payload(payload)
    is_large = len(body) > INLINE_BYTES
    item = replace(
        blank,
        key=blank.key or new_key(),
        checksum=checksum_of(blank, zlib.crc32(body)),
        size=len(body),
        body=None if is_large else body,
        parts=new_key() if is_large else None,
        digest=_digest(blank, canonical_payload(payload)) if blank.key_given else None,
    )
    return item, split_into_parts(body) if is_large else []


def with_bytes(
    blank: Item, content_type: str, copied: Copied, parts: Iterable[bytes]
) -> tuple[Item, Iterable[bytes]]:
    """As `with_payload`, for a file or a form."""
    is_large = copied.size > INLINE_BYTES
    item = replace(
        blank,
        content_type=content_type,
        size=copied.size,
        body=None if is_large else b"".join(parts),
        parts=new_key() if is_large else None,
    )
    digest = _digest(item, copied.digest) if item.key_given else None
    checksum = checksum_of(item, copied.crc)
    item = replace(item, key=item.key or new_key(), checksum=checksum, digest=digest)
    return item, parts if is_large else []


def _digest(item: Item, content: bytes) -> bytes:
    """`content` is the same for bodies that are equal as values."""
    headers = sorted(item.headers.items()) if item.headers else ""
    content_type = _RANDOM_BOUNDARY.sub("", item.content_type or "")
    described = f"{item.kind}\n{content_type}\n{headers}\n"
    return hashlib.sha256(described.encode() + content).digest()[:16]


def checked_name(what: str, name: object, longest: int = MAX_NAME_LENGTH) -> str:
    if not isinstance(name, str):
        raise InvalidInputError(f"{what} must be a string; got {type(name).__name__}.")
    if not 0 < len(name) <= longest or _NOT_TEXT.search(name):
        raise InvalidInputError(
            f"{what} must be 1 to {longest} characters, none a control character; "
            f"got {name[:60]!r}."
        )
    return str.__str__(name)  # A plain string, also from an enum.


def checked_owner(owner: object) -> str | None:
    return None if owner is None else checked_name("owner", owner)


def is_key(text: object) -> bool:
    """Whether an item could have this key."""
    if not isinstance(text, str):
        raise InvalidInputError(f"Expected an item's key, a string; got {type(text).__name__}.")
    return _KEY.fullmatch(text) is not None


def _checked_key(key: object) -> str:
    if not isinstance(key, str) or not is_key(key):
        raise InvalidInputError(
            f"A key is a string of 8 to 128 of A-Z a-z 0-9 _ . : -; got {key!r:.140}."
        )
    return str.__str__(key)


def _checked_decide(decide: object) -> None:
    if not callable(decide):
        raise InvalidInputError(f"decide must be a function; got {type(decide).__name__}.")


def _checked_time(written_at: object) -> float:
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
    headers = wire.checked_headers(given)
    if secret := headers.keys() & _CREDENTIALS:
        raise InvalidInputError(
            f"The {min(secret)} header would be stored in the queue. "
            "Give credentials to Http(headers=...), which reads them at each attempt."
        )
    if ours := headers.keys() & wire.SET_BY_US:
        raise InvalidInputError(f"sendonce sets the {min(ours)} header itself.")
    if sum(map(len, [*headers, *headers.values()])) > MAX_HEADERS_LENGTH:
        raise InvalidInputError(f"An item's headers may be {MAX_HEADERS_LENGTH} characters in all.")
    return headers or None


_CHECKS: dict[str, Callable[[Any], object] | None] = {
    "lane": partial(checked_name, "lane"),
    "to": checked_to,
    "owner": checked_owner,
    "key": _checked_key,
    "headers": _checked_headers,
    "written_at": _checked_time,
    "ask_after": partial(seconds, "ask_after", zero=True),
    "decide": _checked_decide,
    "using": None,
}
