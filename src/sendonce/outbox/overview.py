"""What an operator sees of a whole outbox."""

from datetime import UTC, datetime

import msgspec

from sendonce.outbox.item_view import ItemView
from sendonce.rules.destinations import EVERY_OWNER, Pause, PauseKey, split_destination
from sendonce.rules.outcome import PauseReason
from sendonce.stores.base import Sample

MOST_BEHIND = 100


class PausedDestination(msgspec.Struct, frozen=True):
    """A destination to which only probes are sent.

    Attributes:
        to: Its name in `send={...}`, if it has one.
        origin: Its server, for kinds that are whole URLs.
        owner: For `credentials`, whose were refused. Other pauses hold for every owner.
        reason: `offline`, `rate_limit` or `credentials`.
        cause: The last error, in the server's words where it gave any.
        since: When the trouble began.
        until: When it may next be probed. That can be in the past.
        asked_by_server: The server chose that time, so `wake` leaves it alone.
    """

    to: str | None
    origin: str | None
    owner: str | None
    reason: PauseReason
    cause: str
    since: datetime
    until: datetime
    asked_by_server: bool


class BlockedLane(msgspec.Struct, frozen=True):
    """A lane that waits for a person.

    Attributes:
        head: The item that holds it up. It has the `lane` and `owner`, and the `reason`.
        behind: How many unsent items follow it, counted up to 100.
    """

    head: ItemView
    behind: int


class Minute(msgspec.Struct, frozen=True):
    """One minute of an outbox's history. The counts are the last that were taken in it.

    Attributes:
        start: When it began.
        backlog: The items that were waiting or being sent.
        need_a_person: Those that were stuck or needed confirmation.
        sent: How many were sent in it, by all senders.
    """

    start: datetime
    backlog: int
    need_a_person: int
    sent: int


def paused_destination(key: PauseKey, pause: Pause) -> PausedDestination:
    (to, origin), owner = split_destination(key[0]), key[1]
    return PausedDestination(
        to or None,
        origin or None,
        None if owner == EVERY_OWNER else owner or None,
        pause.reason,
        pause.cause,
        datetime.fromtimestamp(pause.since, UTC),
        datetime.fromtimestamp(pause.delay.ends_at, UTC),
        pause.delay.asked_by_server,
    )


def minute(sample: Sample) -> Minute:
    return Minute(datetime.fromtimestamp(sample.start, UTC), *sample[1:])
