"""Waiting for the relay to do its work. If it is killed meanwhile, it is started again."""

import math
import time

from sendonce import ItemView, Outbox
from sendonce.relay.relay import Relay

_LOOK_SECONDS = 0.5


def wait_for(
    relay: Relay, outbox: Outbox, key: str, timeout: float = math.inf, owner: str | None = None
) -> ItemView:
    """The item once it is sent, or only a person can move it, or the time is up."""
    deadline = time.monotonic() + timeout
    while True:
        left = max(0.0, deadline - time.monotonic())
        item = outbox.wait(key, min(left, _LOOK_SECONDS), owner=owner)
        if left <= _LOOK_SECONDS or not can_move(outbox, item):
            return item
        relay.revive()


def can_move(outbox: Outbox, item: ItemView) -> bool:
    """It is unsent, and neither it nor the head of its lane needs a person."""
    head = outbox.get(item.waits_behind, owner=item.owner) if item.waits_behind else None
    is_blocked = head is not None and head.status in ("stuck", "needs_confirmation")
    return item.status in ("waiting", "sending") and not is_blocked
