"""The stored form of an item. Times are seconds since the epoch.

These structs are stored as arrays, so a new field goes at the end, with a default.
"""

from typing import Any, Literal

import msgspec

from sendonce.errors import InvalidInputError

State = Literal["waiting", "sending", "sent", "stuck"]
StuckReason = Literal["refused", "conflict", "attempts_exhausted", "unreachable"]

MAX_ANSWER_BYTES = 64 * 1024


class Answer(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What the server said. Header names are put in lower case."""

    body: bytes = b""
    status: int | None = None
    headers: dict[str, str] = {}
    truncated: bool = False

    def __post_init__(self) -> None:
        # Caught here, a wrong type fails one attempt. Stored, it would make the item unreadable.
        try:
            headers = {str.lower(name): str.__str__(text) for name, text in self.headers.items()}
            "".join([*headers, *headers.values()]).encode()
            is_right = type(self.body) is bytes and type(self.truncated) is bool
        except (TypeError, AttributeError, UnicodeEncodeError):
            is_right = False
        if not is_right or not _is_status(self.status):
            raise InvalidInputError("An Answer has a body of bytes, a status, and headers of text.")
        msgspec.structs.force_setattr(self, "headers", headers)

    def json(self) -> Any:
        return msgspec.json.decode(self.body)


def _is_status(status: object) -> bool:
    return status is None or (isinstance(status, int) and 100 <= status < 1000)


class Claim(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One sender's right to make one attempt."""

    token: str
    sender: str
    started_at: float
    renewed_at: float
    lapses_at: float
    # What to put back if it turns out that nothing left the device.
    was_touched: bool
    was_key_expires_at: float | None


class Delay(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The pause after a failed attempt."""

    started_at: float
    ends_at: float
    asked_by_server: bool = False


class Tries(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What has gone wrong since the item was added, retried or approved."""

    counted: int = 0
    failures: int = 0
    timeouts: int = 0
    unanswered_seconds: float = 0.0
    # Answers since an attempt that may still be running; None if there is no such attempt.
    answers_since_doubt: int | None = None


class Item(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    id: int  # Given by the store, in the order of adding.
    key: str
    kind: str
    written_at: float
    digest: bytes  # Of the content, so that it can be compared after the body is dropped.
    size: int
    body: bytes | None  # None once sent, or when it is large and stored as `parts`.
    owner: str | None = None
    lane: str | None = None
    destination: str = ""
    strict_order: bool = True
    turn_at: float | None = None  # Since when nothing in its lane is ahead of it.

    state: State = "waiting"
    touched: bool = False  # An attempt may have left the device.
    claim: Claim | None = None
    key_expires_at: float | None = None
    sent_at: float | None = None
    answer: Answer | None = None
    tries: Tries = Tries()
    delay: Delay | None = None
    error: str | None = None
    stuck_reason: StuckReason | None = None

    held: bool = False
    ask_by: float | None = None
    asked_at: float | None = None  # When a sender found that it needs confirmation.
    approved_at: float | None = None

    key_given: bool = False
    headers: dict[str, str] | None = None
    content_type: str | None = None  # Set for a file; a payload is JSON.
    parts: str | None = None


class Outage(msgspec.Struct, frozen=True, gc=False):
    """A destination to which no connection opens."""

    destination: str
    cause: str
    since: float
    probe: Delay
