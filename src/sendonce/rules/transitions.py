"""The state machine, as senders drive it. `actions` holds what people can do.

waiting --claim--> sending --settle--> sent | stuck | waiting, after a delay
                   sending --release--> waiting
waiting --ask--> waiting, passed over by senders --resume--> waiting
"""

from msgspec.structs import replace

from sendonce.rules.item import Claim, Delay, Item, Outage, StuckReason, Tries
from sendonce.rules.lanes import rejoined
from sendonce.rules.outcome import Outcome
from sendonce.rules.policy import HOUR, Policy
from sendonce.rules.status import MAX_AHEAD

MAX_JITTER = 0.2
MAX_RETRY_AFTER = HOUR
MAX_TIMEOUT_DOUBLINGS = 4
MAX_PROBE_DELAY = 5.0


def timeout_for(item: Item, policy: Policy) -> float:
    """Each timeout doubles the next, so that a large item gets through a thin link."""
    return policy.attempt_timeout * (1 << min(item.tries.timeouts, MAX_TIMEOUT_DOUBLINGS))


def with_key_period(item: Item, now: float, key_lifetime: float | None) -> Item:
    """The item with what is known, before an attempt, of when the server forgets its key."""
    if key_lifetime is None:
        return item
    if item.key_expires_at is None:
        used_before_adding = item.key_given and item.approved_at is None
        if used_before_adding:
            return replace(item, key_expires_at=item.written_at + key_lifetime)
    elif item.key_expires_at > now + key_lifetime + MAX_AHEAD:
        # Stamped by a clock that was ahead: the key's age is unknown.
        return replace(item, key_expires_at=now)
    return item


def claim(
    item: Item, token: str, sender: str, now: float, policy: Policy, key_lifetime: float | None
) -> Item:
    """Committed before any byte leaves, so it assumes that the attempt arrives."""
    expires_at = with_key_period(item, now, key_lifetime).key_expires_at
    if expires_at is None and key_lifetime is not None:
        expires_at = now + key_lifetime
    lapses_at = now + policy.claim_timeout
    return replace(
        item,
        state="sending",
        claim=Claim(token, sender, now, now, lapses_at, item.touched, item.key_expires_at),
        touched=True,
        key_expires_at=expires_at,
    )


def renew(item: Item, held: Claim, now: float, policy: Policy) -> Item:
    return replace(item, claim=replace(held, renewed_at=now, lapses_at=now + policy.claim_timeout))


def release(item: Item) -> Item:
    """Its sender is gone, and nobody knows how far the attempt got."""
    tries = replace(item.tries, answers_since_doubt=0)
    return replace(item, state="waiting", claim=None, tries=tries)


def settle(
    item: Item, token: str, outcome: Outcome, now: float, policy: Policy, chance: float
) -> Item:
    """The item after an attempt. `chance` is a random number from 0 to 1, for jitter."""
    if item.state == "sent":
        return item
    if outcome.name == "sent":
        return _sent(item, outcome, now)
    held = item.claim
    if held is None or held.token != token:
        return item
    if outcome.name == "abandoned":
        return release(item)
    item = replace(item, state="waiting", claim=None)
    if outcome.name in ("offline", "not_run"):
        return _unclaimed(item, held, now)

    delay = _delay_after(item.tries, outcome, now, policy, chance)
    if outcome.name == "postponed":
        tries = replace(item.tries, failures=item.tries.failures + 1)
        item = _unclaimed(item, held, now)
        return replace(item, tries=tries, delay=delay, error=outcome.error or outcome.name)
    took = max(0.0, min(now - held.started_at, timeout_for(item, policy)))
    tries = _tries_after(item.tries, outcome, took, policy)
    item = replace(item, tries=tries, error=outcome.error or outcome.name.replace("_", " "))
    if reason := _reason_to_stop(tries, outcome, policy):
        return replace(item, state="stuck", stuck_reason=reason, answer=outcome.answer)
    if outcome.name == "no_answer":
        # Only the planned pause is added, so that time offline or switched off is left out.
        silence = tries.unanswered_seconds + (delay.ends_at - now)
        item = replace(item, tries=replace(tries, unanswered_seconds=silence))
    return replace(item, delay=delay)


def behind_a_failure(outcome: Outcome) -> Outcome:
    """When a batch fails, only the first item of each lane pays for it."""
    has_left = outcome.name not in ("offline", "not_run", "postponed")
    return Outcome("abandoned") if has_left else outcome


def end_delay(item: Item) -> Item:
    return replace(item, delay=None)


def cut_short(item: Item, delay: Delay, now: float) -> Item:
    """End a delay early. What was left of it comes off the time without an answer."""
    left = max(0.0, delay.ends_at - max(now, delay.started_at))
    silence = max(0.0, item.tries.unanswered_seconds - left)
    return replace(item, delay=None, tries=replace(item.tries, unanswered_seconds=silence))


def ask(item: Item, now: float) -> Item:
    """Note that it needs confirmation, so that senders stop picking it."""
    return replace(item, asked_at=now)


def resume(item: Item) -> Item:
    """The question went away by itself, with a change of clock or policy."""
    return replace(rejoined(item), asked_at=None)


def outage_after(
    before: Outage | None, destination: str, cause: str | None, now: float, policy: Policy
) -> Outage:
    """A destination that was found offline. Probes slow down as the outage goes on."""
    since = now if before is None else min(before.since, now)
    pause = min(MAX_PROBE_DELAY, max(policy.retry_delays[0], (now - since) / 2))
    return Outage(destination, cause or "offline", since, Delay(now, now + pause))


def probe_now(outage: Outage) -> Outage:
    return replace(outage, probe=Delay(outage.since, outage.since))


def _sent(item: Item, outcome: Outcome, now: float) -> Item:
    return replace(
        item,
        state="sent",
        sent_at=now,
        answer=outcome.answer,
        touched=True,
        body=None,
        parts=None,
        claim=None,
        delay=None,
        error=None,
        stuck_reason=None,
        turn_at=None,
        asked_at=None,
    )


def _unclaimed(item: Item, held: Claim, now: float) -> Item:
    """As if the attempt had not been made, except that the next probe picks another item."""
    return replace(
        item,
        touched=held.was_touched,
        key_expires_at=held.was_key_expires_at,
        turn_at=None if item.turn_at is None else now,
    )


def _tries_after(tries: Tries, outcome: Outcome, took: float, policy: Policy) -> Tries:
    unanswered = outcome.name == "no_answer"
    counts = policy.count_unanswered if unanswered else outcome.name != "busy"
    since_doubt = tries.answers_since_doubt
    if unanswered or outcome.may_be_running:
        since_doubt = 0
    elif since_doubt is not None:
        since_doubt += 1
    return Tries(
        counted=tries.counted + counts,
        failures=tries.failures + 1,
        timeouts=tries.timeouts + outcome.timed_out,
        unanswered_seconds=tries.unanswered_seconds + took if unanswered else 0.0,
        answers_since_doubt=since_doubt,
    )


def _reason_to_stop(tries: Tries, outcome: Outcome, policy: Policy) -> StuckReason | None:
    if outcome.name == "refused" or outcome.name == "conflict":
        return outcome.name
    if tries.counted >= policy.max_attempts:
        return "attempts_exhausted"
    return "unreachable" if tries.unanswered_seconds >= policy.give_up_after else None


def _delay_after(
    tries: Tries, outcome: Outcome, now: float, policy: Policy, chance: float
) -> Delay:
    planned = policy.retry_delays[min(tries.failures, len(policy.retry_delays) - 1)]
    # Jitter only shortens, so the policy's figures are upper bounds.
    length = planned * (1 - MAX_JITTER * chance)
    asked = outcome.retry_after
    if asked is not None and asked > 0:
        return Delay(now, now + max(length, min(asked, MAX_RETRY_AFTER)), asked_by_server=True)
    return Delay(now, now + length)
