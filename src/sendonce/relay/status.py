"""How a relay and its queues stand."""

import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import msgspec

from sendonce import ItemView, Outbox, Status
from sendonce.relay.relay import LOG_FILE, Relay

UNSENT: tuple[Status, ...] = ("stuck", "needs_confirmation", "sending", "waiting")
# Senders work at the front of a queue, so that is where errors are.
_FRONT = 200


class RelayStatus(msgspec.Struct, frozen=True):
    running: bool
    pid: int | None
    version: str | None
    installed: bool
    counts: dict[Status, int]
    oldest_age: float | None  # Of the oldest unsent item, in seconds.
    last_error: str | None
    home: str
    log: str


def status_of(relay: Relay) -> RelayStatus:
    holder = relay.holder()
    counts: Counter[Status] = Counter()
    front: list[ItemView] = []
    for outbox in relay.outboxes():
        counts.update(outbox.counts())
        front += first_unsent(outbox, _FRONT)
    front.sort(key=lambda item: item.written_at)
    return RelayStatus(
        running=holder is not None,
        pid=holder.pid if holder else None,
        version=holder.version if holder else None,
        installed=relay.is_installed(),
        counts=dict(counts),
        oldest_age=max(0.0, time.time() - front[0].written_at.timestamp()) if front else None,
        last_error=first_error(reversed(front)),
        home=relay.home.path,
        log=relay.home.file(LOG_FILE),
    )


def first_unsent(outbox: Outbox, limit: int) -> list[ItemView]:
    """Up to `limit` of each status, those that need a person first."""
    counts = outbox.counts()
    return [item for each in UNSENT if counts[each] for item in islice(outbox.items(each), limit)]


def first_error(items: Iterable[ItemView]) -> str | None:
    return next(filter(None, (item.offline_cause or item.last_error for item in items)), None)
