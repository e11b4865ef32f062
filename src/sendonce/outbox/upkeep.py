"""What the passing of time asks of a sender: ending claims and delays, and pruning."""

import math
from collections.abc import Container
from itertools import islice

from sendonce.outbox.ledger import Ledger
from sendonce.rules import transitions
from sendonce.rules.item import Item
from sendonce.rules.status import CLOCK_SLACK, MAX_AHEAD, is_live, question_for
from sendonce.stores.interface import Change

# One update handles this many, so that other writers are not kept waiting.
STEP = 2000


def tend_claims(ledger: Ledger, sender: str, live_tokens: Container[str]) -> None:
    """Renew this sender's claims, and release those that lapsed or whose sender is gone."""
    now, policy = ledger.now, ledger.policy
    gone = {sender: True}  # A claim of ours that is not in flight was left by an interruption.
    changes: list[Change] = []
    for item in ledger.walk("state", ("sending",)):
        claim = item.claim
        assert claim is not None
        if claim.token in live_tokens:
            if abs(now - claim.renewed_at) > policy.claim_timeout / 3 or not is_live(claim, now):
                changes.append((item, transitions.renew(item, claim, now, policy)))
            continue
        if claim.sender not in gone:
            gone[claim.sender] = ledger.store.is_gone(claim.sender)
        if gone[claim.sender] or not is_live(claim, now):
            changes.append((item, transitions.release(item)))
    ledger.save(changes)


def end_pauses(ledger: Ledger, owner: str, due_by: float) -> bool:
    """Free the items whose delay or question is over. True if more are left for another step."""
    now, policy = ledger.now, ledger.policy
    scan = ledger.view.scan
    due = scan("delayed", [(owner,)], STEP, up_to=due_by)
    stamped_ahead = scan("stamped", [(owner,)], STEP, after=(now + CLOCK_SLACK,))
    newest = None if policy.confirm_after == math.inf else now + MAX_AHEAD
    asked = ledger.walk("asked", (owner,), (now - policy.confirm_after,), newest)
    answered = list(islice((each for each in asked if not question_for(each, now, policy)), STEP))
    found = {item.id: item for item in (*due, *stamped_ahead, *answered)}
    ledger.save([(item, _unpaused(item)) for item in found.values()])
    return len(found) >= STEP


def _unpaused(item: Item) -> Item:
    return transitions.end_delay(item) if item.delay else transitions.resume(item)


def cut_pauses_short(ledger: Ledger) -> None:
    """Make everything due, except what a server asked us to hold back."""
    for owner in {owner for owner, state in ledger.view.tallies() if state == "waiting"}:
        changes = (
            (item, transitions.cut_short(item, item.delay, ledger.now))
            for item in ledger.walk("delayed", (owner,))
            if item.delay and not item.delay.asked_by_server
        )
        while step := list(islice(changes, STEP)):
            ledger.put(step)
    for destination, outage in ledger.outages.items():
        ledger.view.put_outage(destination, transitions.probe_now(outage))


def can_prune(ledger: Ledger) -> bool:
    return bool(_expired(ledger, 1))


def prune(ledger: Ledger) -> int:
    """Forget a step of the sent items that have been kept long enough. Returns how many."""
    expired = _expired(ledger, STEP)
    ledger.view.put([(item, None) for item in expired])
    return len(expired)


def _expired(ledger: Ledger, limit: int) -> list[Item]:
    return ledger.view.scan("sent", [()], limit, up_to=ledger.now - ledger.policy.keep_sent)
