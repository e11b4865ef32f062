"""What a person sees. It is derived from the item and the clock."""

import math
from typing import Literal, get_args

from sendonce.rules.item import Delay, Item, Lease
from sendonce.rules.policy import MINUTE, Policy

Status = Literal["waiting", "sending", "sent", "stuck", "needs_confirmation"]
STATUSES: tuple[Status, ...] = get_args(Status)
Question = Literal["key_expired", "held", "too_old", "age_unknown"]

# A date further ahead than this came from a wrong clock.
MAX_AHEAD = 5 * MINUTE
# Ordinary clock corrections are smaller than this, and should end no lease or delay.
CLOCK_SLACK = 1.0


def status_of(item: Item, now: float, policy: Policy) -> Status:
    if item.state == "sent":
        return "sent"
    if is_live(item.lease, now):
        return "sending"
    if question_for(item, now, policy):
        return "needs_confirmation"
    return "stuck" if item.state == "stuck" else "waiting"


def question_for(item: Item, now: float, policy: Policy) -> Question | None:
    """Why a person must confirm this unsent item, if they must."""
    if item.key_expires_at is not None and now >= item.key_expires_at:
        return "key_expired"
    if item.approved_at is not None:
        return None
    if item.held:
        return "held"
    if item.written_at <= now - policy.confirm_after:
        return "too_old"
    if item.ask_by is not None and now >= item.ask_by:
        return "too_old"
    age_matters = policy.confirm_after != math.inf or item.ask_by is not None
    return "age_unknown" if age_matters and item.written_at > now + MAX_AHEAD else None


def is_live(lease: Lease | None, now: float) -> bool:
    return lease is not None and _within(lease.renewed_at, now, lease.lapses_at)


def is_running(delay: Delay | None, now: float) -> bool:
    return delay is not None and _within(delay.started_at, now, delay.ends_at)


def _within(start: float, now: float, end: float) -> bool:
    # A period that has not begun yet was stamped while the clock was ahead. Treat it as over.
    return start <= now + CLOCK_SLACK and now < end
