"""What people do to a store: the four actions, and waking it."""

from collections.abc import Sequence

from sendonce.rules import destinations, transitions
from sendonce.rules.actions import Action, Result
from sendonce.rules.destinations import EVERY_OWNER
from sendonce.rules.lanes import LaneKey, lane_of
from sendonce.stores import rows
from sendonce.stores.keys import new_key
from sendonce.stores.pauses import Pauses
from sendonce.stores.unit_of_work import UnitOfWork


def act(work: UnitOfWork, action: Action, keys: Sequence[str], owner: str | None) -> list[Result]:
    """See `Store.act`."""
    # An item can change until its lane is locked, so this first look only finds the lanes.
    found = {key: item for key in keys if (item := work.find(key, owner))}
    work.lock(map(lane_of, found.values()))
    work.load(item.id for item in found.values())
    results = []
    for key in keys:
        item = work.items[found[key].id] if key in found else None
        if item is None or item.key != key:
            results.append(Result(False, key, reason="not_found"))
            continue
        lane = work.lanes[lane_of(item)]
        shown = transitions.as_leased(item, lane.lease)
        after, result = action(shown, work.now, work.policy, new_key())
        if result.ok:
            if shown.lease:  # It has lapsed, or the action would have been refused.
                work.release(lane)
            work.put(item, after)
        results.append(result)
    work.save()
    _signal_senders(work)
    return results


def cut_delays_short(work: UnitOfWork, keys: Sequence[LaneKey]) -> None:
    """Make these delayed lanes ready, but for those that a server asked to wait."""
    work.lock(keys)
    work.load(each for lane in work.lanes.values() for each in lane.front[:1])
    for lane in work.lanes.values():
        head = work.items[lane.front[0]] if lane.delay else None
        if head and head.delay and not head.delay.asked_by_server:
            work.put(head, transitions.cut_short(head, head.delay, work.now))
    work.save()
    _signal_senders(work)


def end_pauses(work: UnitOfWork) -> None:
    """Let every destination be probed now, but for those that asked for their pause."""
    stored = [(where, who, rows.decode_pause(it)) for where, who, it in work.sql.run("all_pauses")]
    keys = [(where, who) for where, who, pause in stored if pause != destinations.woken(pause)]
    pauses = Pauses(work.sql)
    pauses.lock(keys)
    for key in keys:
        if pause := pauses[key]:
            pauses[key] = destinations.woken(pause)
    pauses.save()
    if keys:
        _signal_senders(work)


def _signal_senders(work: UnitOfWork) -> None:
    """On PostgreSQL, senders watch the changes of the counters, and this one may have made none."""
    work.sql.submit_each("change_counters", [(EVERY_OWNER, "waiting", 0)])
