"""The four things that a person can do to an item."""

from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec.structs import replace

from sendonce.rules.item import Item, Tries
from sendonce.rules.policy import Policy
from sendonce.rules.status import question_for, status_of

Refusal = Literal["not_found", "in_flight", "sent", "not_awaiting_approval", "not_stuck"]


class Result(msgspec.Struct, frozen=True):
    """What an action did. It is true if `ok` is.

    Attributes:
        ok: The action was carried out.
        key: The item's key from now on.
        new_key: The key has changed, so the server may come to hold two copies.
        may_have_arrived: An attempt may have reached the server.
        reason: Why the action was refused, if it was.
        may_arrive_twice: It will be sent again though it may have been carried out, and its key
            may not prevent a second copy: it has a new one, the server may have forgotten it, or
            the last answer was unclear.
    """

    ok: bool
    key: str
    new_key: bool = False
    may_have_arrived: bool = False
    reason: Refusal | None = None
    may_arrive_twice: bool = False

    def __bool__(self) -> bool:
        return self.ok


# From the item, the time, the policy and an unused key, to the item afterwards (None: removed).
Action = Callable[[Item, float, Policy, str], tuple[Item | None, Result]]


def cancel(item: Item, now: float, policy: Policy, spare_key: str) -> tuple[Item | None, Result]:
    if item.touched:
        return _refuse(item, "sent" if item.state == "sent" else "in_flight")
    return None, Result(True, item.key)


def discard(item: Item, now: float, policy: Policy, spare_key: str) -> tuple[Item | None, Result]:
    status = status_of(item, now, policy)
    if status in ("sent", "sending"):
        return _refuse(item, "sent" if status == "sent" else "in_flight")
    return None, Result(True, item.key, may_have_arrived=item.touched)


def retry(item: Item, now: float, policy: Policy, spare_key: str) -> tuple[Item | None, Result]:
    if status_of(item, now, policy) != "stuck":
        return _refuse(item, "not_stuck")
    return _start_again(item, spare_key)


def approve(item: Item, now: float, policy: Policy, spare_key: str) -> tuple[Item | None, Result]:
    if status_of(item, now, policy) != "needs_confirmation":
        return _refuse(item, "not_awaiting_approval")
    fresh, result = _start_again(item, spare_key)
    if question_for(item, now, policy) == "key_expired":
        fresh, result = replace(fresh, key_expires_at=None), replace(result, may_arrive_twice=True)
    return replace(fresh, approved_at=now, held=False), result


def _start_again(item: Item, spare_key: str) -> tuple[Item, Result]:
    fresh = replace(
        item,
        state="waiting",
        tries=Tries(answers_since_doubt=item.tries.answers_since_doubt),
        delay=None,
        stuck_reason=None,
        answer=None,
        lease=None,
        asked_at=None,
    )
    # The old key can only conflict again. A new one can publish a second copy, so it is reported.
    new_key = item.stuck_reason == "conflict"
    if new_key:
        fresh = replace(fresh, key=spare_key, key_given=False, key_expires_at=None, tries=Tries())
    may_double = new_key or item.stuck_reason == "unclear"
    return fresh, Result(True, fresh.key, new_key, item.touched, may_arrive_twice=may_double)


def _refuse(item: Item, reason: Refusal) -> tuple[Item, Result]:
    return item, Result(False, item.key, may_have_arrived=item.touched, reason=reason)
