"""The status of a relay and its queues, and the reason why items are not being sent."""

import os
import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec

from sendonce import ItemView, Outbox, Status
from sendonce.relay.relay import LOG_FILE, Relay

UNSENT: tuple[Status, ...] = ("stuck", "needs_confirmation", "sending", "waiting")
# Exists while the leader cannot write its store. `store_monitor` maintains it.
STORE_ERROR_FILE = "store-error.json"
# Senders take the oldest items first, so only this many are searched for errors.
_OLDEST_ITEMS = 200


class RelayStatus(msgspec.Struct, frozen=True):
    """What `relay status` prints."""

    running: bool
    pid: int | None
    version: str | None
    installed: bool
    ends_with: str | None  # A systemd service or a container that the relay cannot outlive.
    counts: dict[Status, int]
    oldest_age: float | None  # Of the oldest unsent item, in seconds.
    last_error: str | None
    home: str
    log: str


def status_of(relay: Relay) -> RelayStatus:
    """The current status of `relay`, over all its queues. This never starts it."""
    leader = relay.leader()
    counts: Counter[Status] = Counter()
    oldest: list[ItemView] = []
    for outbox in relay.outboxes():
        counts.update(outbox.counts())
        oldest += first_unsent(outbox)
    oldest.sort(key=_ages_from)
    return RelayStatus(
        running=leader is not None,
        pid=leader.pid if leader else None,
        version=leader.version if leader else None,
        installed=relay.is_installed(),
        ends_with=leader.ends_with if leader else None,
        counts=dict(counts),
        oldest_age=max(0.0, time.time() - _ages_from(oldest[0])) if oldest else None,
        last_error=store_error(relay) or first_error(reversed(oldest)),
        home=relay.home.path,
        log=relay.home.file(LOG_FILE),
    )


def _ages_from(item: ItemView) -> float:
    return max(item.written_at, item.not_before or item.written_at).timestamp()


def store_error(relay: Relay) -> str | None:
    """Why the running `relay` cannot write its store, or None if it can.

    Show this in place of an item's own error, which is out of date while the store fails.
    """
    if not relay.is_ours:
        return None
    try:
        is_empty = os.path.getsize(relay.home.file(STORE_ERROR_FILE)) == 0
    except FileNotFoundError:
        return None
    if is_empty:  # There was no room even for the message.
        cause: str | None = f"The disk that holds {relay.home.path} is full."
    else:
        cause = relay.home.read(STORE_ERROR_FILE, str)
    return f"Sending is paused: {cause}" if cause and relay.leader() else None


def first_unsent(outbox: Outbox, limit: int = _OLDEST_ITEMS, **filters: Any) -> list[ItemView]:
    """The oldest `limit` items of each unsent status in `outbox`, in the order of `UNSENT`.

    `filters` are those of `Outbox.items`.
    """
    counts = outbox.counts()
    listings = (outbox.items(each, **filters) for each in UNSENT if counts[each])
    return [item for listing in listings for item in islice(listing, limit)]


def may_have_arrived(item: ItemView) -> bool:
    """Whether the server may have carried out `item`. Of a withdrawn one it has said no."""
    return item.touched and item.reason != "withdrawn"


def first_error(items: Iterable[ItemView]) -> str | None:
    """The error of the first of `items` that has one."""
    return next(filter(None, (item.pause_cause or item.last_error for item in items)), None)
