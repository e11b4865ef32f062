"""The headers of a keyed request and its answer. Names are in lower case throughout."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache

import msgspec

from sendonce.errors import InvalidInputError

KEY = "idempotency-key"
REPLAYED = "idempotent-replayed"
WRITTEN_AT = "written-at"
OWNER = "sendonce-owner"
EXPECT = "sendonce-expect"
SET_BY_US = frozenset(
    (KEY, WRITTEN_AT, OWNER, EXPECT, "host", "content-length", "transfer-encoding")
)

MAX_KEY_LENGTH = 255
MAX_CLAMPED_SECONDS = 120

_KEY = re.compile(rf'("?)([!#-\[\]-~]{{1,{MAX_KEY_LENGTH}}})\1')
_is_name = lru_cache(256)(re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+").fullmatch)
_SECONDS = re.compile(r"[ \t]*[0-9]+(\.[0-9]+)?[ \t]*")
_VALUE = re.compile(r"[\t -~]*")


def parse_key(header: str) -> str | None:
    """The key, bare or in double quotes: visible ASCII but for quotes and backslashes."""
    match = _KEY.fullmatch(header.strip(" \t"))
    return match[2] if match else None


def format_written_at(written_at: datetime) -> str:
    """For a time in UTC."""
    text: str = msgspec.to_builtins(written_at)  # Much quicker than `isoformat`.
    return f"{text[:23]}Z" if written_at.microsecond else f"{text[:19]}.000Z"


def parse_written_at(header: str | None, now: float) -> datetime | None:
    """The writer's claim, or None if it is missing, malformed, without a zone or far ahead."""
    try:
        written = datetime.fromisoformat((header or "").upper())
        if written.tzinfo is None or written.timestamp() > now + MAX_CLAMPED_SECONDS:
            return None
        return min(written.astimezone(UTC), datetime.fromtimestamp(now, UTC))
    except (ValueError, OverflowError):
        return None


def parse_seconds(header: str) -> float | None:
    """The standard has only whole numbers, but some servers send a fraction."""
    return float(header) if _SECONDS.fullmatch(header) else None


def parse_retry_after(header: str | None, now: float | None) -> float | None:
    """Seconds to wait, from either form of Retry-After. A date means nothing without `now`."""
    if header is None:
        return None
    if (seconds := parse_seconds(header)) is not None or now is None:
        return seconds
    from email.utils import parsedate_to_datetime  # Rarely needed, and slow to import.

    try:
        date = parsedate_to_datetime(header)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
    except (ValueError, OverflowError):
        return None


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def is_header_name(name: object) -> bool:
    return isinstance(name, str) and _is_name(name) is not None


def checked_headers(headers: object) -> dict[str, str]:
    """A copy with lower-case names. Errors never show a value, which may be a secret."""
    if not isinstance(headers, (dict, Mapping)):  # The first test is much the quicker.
        raise InvalidInputError(f"headers must be a mapping; got {type(headers).__name__}.")
    checked = {}
    for name, value in headers.items():
        if not is_header_name(name):
            # After a colon or a space there may be a value, typed in the wrong place.
            shown = re.sub(r"(?s)([:\s]).+", r"\1...", name) if isinstance(name, str) else name
            raise InvalidInputError(
                f"A header's name must be one word, without spaces or a colon; got {shown!r:.40}."
            )
        if not isinstance(value, str) or not _VALUE.fullmatch(value := value.strip()):
            raise InvalidInputError(f"The header {name} must be one line of ASCII text.")
        checked[name.lower()] = value
    return checked
