"""The second half of a round: leasing the lanes that the scheduler has made room for."""

import math
from collections.abc import Iterator
from itertools import takewhile

from msgspec.structs import replace

from sendonce.rules import destinations, transitions
from sendonce.rules.destinations import Pause, route_of
from sendonce.rules.item import Item, Lease, is_intact
from sendonce.rules.lanes import Lane, is_passed_over
from sendonce.rules.status import is_running, question_for
from sendonce.stores import rows
from sendonce.stores.base import BatchLimit, Plan, Request, Round
from sendonce.stores.keys import new_key
from sendonce.stores.pauses import Pauses
from sendonce.stores.scheduling import Group, listed
from sendonce.stores.unit_of_work import ReadyLanes, UnitOfWork

# Enough to keep both ends busy, and few enough to share a slow link.
MAX_BATCHES_IN_FLIGHT = 4

# What one request carries: some lanes, each with the items from its front.
_Load = list[tuple[Lane, list[Item]]]


class Claimer:
    def __init__(self, work: UnitOfWork, pauses: Pauses, plan: Plan, result: Round) -> None:
        self._work = work
        self._pauses = pauses
        self._plan = plan
        self._result = result
        self._round_id = new_key()

    def claim(self, groups: list[Group]) -> list[int]:
        """Add requests to the result, within each group's quota. Returns how many for each."""
        self._lock_lanes(
            [(each, each.quota, self._suspects(each)) for each in groups if each.quota]
        )
        used = []
        for group in groups:
            loads = self._loads(group) if group.quota else []
            for load in loads:
                self._result.requests.append(self._lease(group, load))
            used.append(len(loads))
        return used

    def _lock_lanes(self, wanted: list[tuple[Group, int, set[int]]]) -> None:
        """For each group, lock this many of its stored lanes, leaving out these routes."""
        groups = {(group.owner, group.destination): group for group, _, _ in wanted}
        # A late success may have moved a ready lane on, and the query still finds its old row.
        spare = self._work.ready_when_locked
        queries = [
            ReadyLanes(group.owner, group.destination, count + spare, listed(avoid))
            for group, count, avoid in wanted
            if group.may_have_stored_lanes and (avoid or count + spare > group.locked_early)
        ]
        for lane in self._work.start_locking_ready(queries)():
            groups[lane.key[0], lane.destination].lanes.append(lane)
        for group in groups.values():
            group.lanes.sort(key=_waiting_since)

    def _pauses_of(self, group: Group) -> list[Pause]:
        return [pause for key in group.probes if (pause := self._pauses[key])]

    def _suspects(self, group: Group) -> set[int]:
        pauses, now = self._pauses_of(group), self._work.now
        return {route for pause in pauses for route in destinations.suspects_of(pause, now)}

    def _loads(self, group: Group) -> list[_Load]:
        _, origin = destinations.split_destination(group.destination)
        if self._suspects(group) or any(not it.successes for it in self._pauses_of(group)):
            lanes = self._lanes_to_probe_with(group)
        elif limit := group.limits.batch_limit(origin):
            return self._batches(group, limit)
        else:
            lanes = group.lanes
        return [[(lane, [head])] for lane, head in self._heads(group, lanes[: group.quota])]

    def _lanes_to_probe_with(self, group: Group) -> list[Lane]:
        """One route may be refused while the rest work, so the others get to go first."""
        suspects = self._suspects(group)
        others = [lane for lane in group.lanes if lane.route not in suspects]
        if others or not suspects:
            return others
        in_flight = (it for it in self._plan.in_flight if it.destination == group.destination)
        if any(it.probes and route_of(it.items[0].kind) not in suspects for it in in_flight):
            return []
        self._lock_lanes([(group, group.quota, set())])
        return group.lanes

    def _heads(self, group: Group, lanes: list[Lane]) -> list[tuple[Lane, Item]]:
        """The lanes whose head may go. Why another may not is noted, which moves its lane."""
        work, heads = self._work, []
        for lane in lanes:
            head = work.head_of(lane)
            if self._may_go(group, head):
                heads.append((lane, head))
                continue
            dated = self._dated(group, head)
            if is_running(head.delay, work.now):  # The clock was set back after its delay ended.
                work.put(head, head)
            elif question_for(dated, work.now, work.policy):
                work.put(head, head if head.held else replace(dated, asked_at=work.now))
            else:
                work.put(head, transitions.damaged(head))
            self._result.again(0)
        return heads

    def _may_go(self, group: Group, item: Item) -> bool:
        now = self._work.now
        question = question_for(self._dated(group, item), now, self._work.policy)
        return question is None and not is_running(item.delay, now) and is_intact(item)

    def _dated(self, group: Group, item: Item) -> Item:
        if not item.touched or question_for(item, self._work.now, self._work.policy):
            return item
        lifetime = group.limits.key_lifetime_for(item.kind)
        return transitions.with_key_period(item, self._work.now, lifetime)

    def _lease(self, group: Group, load: _Load) -> Request:
        work, lifetime_for = self._work, group.limits.key_lifetime_for
        token = f"{self._round_id}.{len(self._result.requests)}"
        now, sender = work.now, self._plan.sender
        leased: list[Item] = []
        for lane, items in load:
            expiries = {
                it.id: transitions.key_expiry(it, now, lifetime_for(it.kind)) for it in items
            }
            lane.take(Lease(token, sender, now, now, now + work.policy.claim_timeout, expiries))
            leased += items
        work.leased += leased
        return Request(token, group.destination, leased, group.probes)

    def _batches(self, group: Group, limit: BatchLimit) -> list[_Load]:
        """Share the ready lanes among the batches, and fill each up from its lanes."""
        in_flight = [
            request.items
            for request in (*self._plan.in_flight, *self._result.requests)
            if len(request.items) > 1 and request.destination == group.destination
        ]
        room = min(group.quota, MAX_BATCHES_IN_FLIGHT - len(in_flight))
        if room <= 0:
            return []
        small = limit.size // 2
        sizes = [head.size for head in map(self._work.head_of, group.lanes) if _fits(head, small)]
        if sizes:  # Read no more items than are likely to fit.
            limit = limit._replace(items=min(limit.items, limit.size * len(sizes) // sum(sizes)))
        if len(sizes) == len(group.lanes) >= group.quota:
            self._lock_lanes([(group, room * limit.items, set())])
        heads = self._heads(group, group.lanes)
        lone: list[_Load] = [[(lane, [head])] for lane, head in heads if not _fits(head, small)]
        heads = [(lane, head) for lane, head in heads if _fits(head, small)]
        # With the lanes spread evenly, the server has one batch to run while we settle another.
        lanes = len(heads) + len({item.lane or item.id for batch in in_flight for item in batch})
        heads = heads[: room * min(limit.items, math.ceil(lanes / MAX_BATCHES_IN_FLIGHT))]
        shares = [heads[start::room] for start in range(min(room, len(heads)))]
        loads = [self._filled(group, [lane for lane, _ in share], limit) for share in shares] + lone
        return sorted(loads, key=lambda load: _waiting_since(load[0][0]))[: group.quota]

    def _filled(self, group: Group, lanes: list[Lane], limit: BatchLimit) -> _Load:
        each = limit.items // len(lanes)
        self._work.read_ahead(lanes, each)
        load: _Load = []
        size_left = limit.size
        for lane in lanes:
            items = []
            for item in self._front(group, lane, each):
                if not _fits(item, size_left):
                    break
                items.append(item)
                size_left -= item.size
            load += [(lane, items)] if items else []
        return load

    def _front(self, group: Group, lane: Lane, count: int) -> Iterator[Item]:
        """A lane's first items, as far as they can go in one request."""
        work = self._work

        def can_go(item: Item) -> bool:
            return (
                item.state == "waiting"
                and rows.locate(item.to, item.kind)[0] == group.destination
                and self._may_go(group, item)
            )

        known = filter(None, map(work.items.get, lane.known()[:count]))
        queued = (item for item in known if not is_passed_over(item, work.now, work.policy))
        return takewhile(can_go, queued)


def _waiting_since(lane: Lane) -> tuple[float, int]:
    return lane.ready_at or 0.0, lane.front[0]


def _fits(item: Item, size: int) -> bool:
    return item.content_type is None and item.size <= size
