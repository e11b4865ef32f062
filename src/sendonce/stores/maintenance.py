"""What the passing of time calls for. A sender runs a step of it about once a second."""

from collections.abc import Callable, Container, Iterator
from itertools import chain, islice

from msgspec.structs import replace

from sendonce.rules import transitions
from sendonce.rules.item import Item, Lease
from sendonce.rules.lanes import lane_key, lane_of
from sendonce.rules.policy import DAY, MINUTE
from sendonce.rules.status import CLOCK_SLACK, is_live, is_running, question_for
from sendonce.stores import listing, rows, writing
from sendonce.stores.base import Maintained
from sendonce.stores.unit_of_work import UnitOfWork

# One transaction handles this many items of each sort, so that other writers need not wait long.
STEP = 2000
# A pause that ended this long ago has had nothing to probe with, and is forgotten.
_KEEP_PAUSES = 30 * DAY


def maintain(
    work: UnitOfWork,
    tokens: Container[str],
    is_gone: Callable[[str], bool],
    due_by: float | None,
) -> Maintained:
    """See `Store.maintain`. `is_gone` tells whether a sender is known to be dead."""
    sql, now = work.sql, work.now
    pauses = sql.submit("count_pauses", now - MINUTE)
    uncertain = listing.uncertain_results(work)
    aged = sql.submit("aged_backlog", *listing.age_limits(work), STEP)

    def needs_care(lease: Lease) -> bool:
        if not is_live(lease, now):
            return True
        if lease.token in tokens:
            return abs(now - lease.renewed_at) > work.policy.claim_timeout / 3
        return is_gone(lease.sender)

    leases = work.leases()
    leased = {each for lease in leases.values() for each in lease.items}
    stale = [key for key, lease in leases.items() if needs_care(lease)]
    ids = [each for (each,) in chain(uncertain(), aged()) if each not in leased]
    misfiled = list(islice(_with_wrong_status(work, ids), STEP))

    # What was read before the lanes were locked may be out of date, so each is looked at again.
    work.lock([*stale, *map(lane_of, misfiled)])
    for lane in (work.lanes[key] for key in stale):
        if lane.lease and lane.lease.token in tokens:
            lane.lease = transitions.renew(lane.lease, now, work.policy)
        elif lane.lease and needs_care(lane.lease):
            work.release(lane)
    work.load(item.id for item in misfiled)
    for item in filter(None, (work.items[each.id] for each in misfiled)):
        is_leased = transitions.as_leased(item, work.lanes[lane_of(item)].lease) is not item
        if not is_leased and (after := _with_true_status(work, item)):
            work.put(item, after)
    work.save()

    due_by = now if due_by is None else min(due_by, now)
    ended = sql.submit("end_delays", due_by, now + CLOCK_SLACK, now, STEP)
    sql.submit("prune_pauses", now - _KEEP_PAUSES)
    pruned = prune(work, now - work.policy.keep_sent)
    return Maintained(now, max(len(misfiled), len(ended()), pruned) >= STEP, pauses()[0][0])


def _with_wrong_status(work: UnitOfWork, ids: list[int]) -> Iterator[Item]:
    items = listing.read_in_pages(work, list(dict.fromkeys(ids)))
    return (item for item in items if _with_true_status(work, item))


def _with_true_status(work: UnitOfWork, item: Item) -> Item | None:
    """The item with a note of whether it needs confirmation; None if it can stay as it is."""
    if item.state == "sent" or item.held or is_running(item.delay, work.now):
        return None
    asks = question_for(item, work.now, work.policy) is not None
    after = replace(item, asked_at=work.now if asks else None)
    is_same = rows.stored_status(after) == rows.stored_status(item)
    return None if is_same and rows.watched_times(after) == rows.watched_times(item) else after


def prune(work: UnitOfWork, sent_by: float) -> int:
    """Forget a step of the items that were sent by this time. Returns how many."""
    pruned = work.sql.run("prune_sent", sent_by, STEP)
    work.sql.submit_each("delete_keys", [(key, owner) for _, key, owner, _ in pruned])
    in_lanes = [(*lane_key(owner, lane, each), each) for each, _, owner, lane in pruned]
    work.sql.submit_each("delete_lane_items", in_lanes)
    writing.change_counters(work.sql, ((owner, "sent", -1) for _, _, owner, _ in pruned))
    return len(pruned)
