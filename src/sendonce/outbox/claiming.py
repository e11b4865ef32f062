"""Picking and claiming what can go next."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from sendonce.outbox.attempt import BatchLimit, Transport
from sendonce.outbox.keys import new_key
from sendonce.outbox.ledger import PAGE, Ledger
from sendonce.outbox.settling import Flight
from sendonce.rules import transitions
from sendonce.rules.item import Item
from sendonce.rules.lanes import is_free
from sendonce.rules.status import is_running, question_for
from sendonce.stores.interface import Change, Position

# Enough to keep both ends busy, and few enough to share a thin link.
MAX_BATCHES_IN_FLIGHT = 4


def destinations(ledger: Ledger, owner: str) -> Iterator[str]:
    """Each destination for which this owner has an item ready."""
    after: Position = ()
    while first := ledger.view.scan("ready", [(owner,)], 1, after):
        yield first[0].destination
        after = (first[0].destination,)


def next_check_in(ledger: Ledger, owner: str, sender: str) -> float | None:
    """Seconds until a delay ends, a probe is due or another sender's claim may lapse."""
    first_delayed = ledger.view.scan("delayed", [(owner,)], 1)
    times = [item.delay.ends_at for item in first_delayed if item.delay]
    times += [
        ledger.outages[destination].probe.ends_at
        for destination in destinations(ledger, owner)
        if destination in ledger.outages
    ]
    times += [
        item.claim.lapses_at
        for item in ledger.walk("state", ("sending",))
        if item.claim and item.claim.sender != sender and (item.owner or "") == owner
    ]
    return max(0.0, min(times) - ledger.now) if times else None


class Claimer:
    """Picks and claims the items of one round."""

    def __init__(self, ledger: Ledger, owner: str, sender: str, transport: Transport) -> None:
        self._ledger = ledger
        self._owner = owner
        self._sender = sender
        self._transport = transport
        self._batch_limits: dict[str, BatchLimit | None] = {}
        self.has_more = False  # It stopped early, after setting aside many items that must ask.

    def claim(
        self, turns: Sequence[tuple[Item, Item]], in_flight: Sequence[Flight], due_by: float
    ) -> list[Flight]:
        """Also writes `turns`. An item that gets its turn and goes at once is written only once."""
        next_up = self._next_up(turns)
        flights_to = defaultdict(list)
        for flight in in_flight:
            flights_to[flight.items[0].destination].append(flight)
        loads: list[list[Item]] = []
        for destination in dict.fromkeys([*destinations(self._ledger, self._owner), *next_up]):
            going = [after for _, after in next_up.get(destination, ())]
            loads += self._loads(destination, going, flights_to[destination], due_by)
        claimed = {item.id for load in loads for item in load}
        left = [turn for each in next_up.values() for turn in each if turn[0].id not in claimed]
        self._ledger.put(left)
        return self._claim_loads(loads)

    def _next_up(self, turns: Sequence[tuple[Item, Item]]) -> dict[str, list[tuple[Item, Item]]]:
        """By destination, the turns that may go by themselves now. The rest are written."""
        next_up = defaultdict(list)
        rest = []
        for turn in turns:
            item = turn[1]
            is_ready = item.turn_at is not None and is_free(item) and self._may_go(item)
            if is_ready and self._goes_alone(item.destination):
                next_up[item.destination].append(turn)
            else:
                rest.append(turn)
        self._ledger.put(rest)
        return next_up

    def _goes_alone(self, destination: str) -> bool:
        return destination not in self._ledger.outages and not self._batch_limit(destination)

    def _batch_limit(self, destination: str) -> BatchLimit | None:
        if destination not in self._batch_limits:  # It must not change within a round.
            self._batch_limits[destination] = self._transport.batch_limit(destination)
        return self._batch_limits[destination]

    def _loads(
        self, destination: str, next_up: list[Item], in_flight: list[Flight], due_by: float
    ) -> list[list[Item]]:
        """`concurrency` holds for each destination, so that a dead one cannot use it all up."""
        now = self._ledger.now
        room = self._ledger.policy.concurrency - len(in_flight)
        if outage := self._ledger.outages.get(destination):
            # A pause that ends after `due_by` is left to the next flush, so that this one ends.
            is_paused = is_running(outage.probe, now) or due_by < outage.probe.ends_at <= now
            room = 0 if is_paused or in_flight else 1
        elif limit := self._batch_limit(destination):
            return self._batches(destination, limit, room, in_flight)
        # Those that have waited longest go first.
        return [[item] for item in (self._ready(destination, room) + next_up)[: max(room, 0)]]

    def _claim_loads(self, loads: list[list[Item]]) -> list[Flight]:
        if not loads:
            return []
        now, policy = self._ledger.now, self._ledger.policy
        round_id = new_key()
        flights = []
        changes: list[Change] = []
        for number, load in enumerate(loads):
            flight = Flight(f"{round_id}.{number}", [])
            for item in load:
                lifetime = self._transport.key_lifetime_for(item.kind)
                claimed = transitions.claim(item, flight.token, self._sender, now, policy, lifetime)
                flight.items.append(claimed)
                changes.append((item, claimed))
            flights.append(flight)
        self._ledger.put(changes)
        return flights

    def _ready(self, destination: str, limit: int) -> list[Item]:
        """Items that have their turn and may go. Those that must ask first are set aside."""
        ledger = self._ledger
        if limit <= 0:
            return []
        found = ledger.view.scan("ready", [(self._owner, destination)], limit)
        if all(map(self._may_go, found)):
            return found
        found = ledger.view.scan("ready", [(self._owner, destination)], max(limit, PAGE))
        asking = [item for item in found if not self._may_go(item)]
        ledger.save([(item, transitions.ask(self._dated(item), ledger.now)) for item in asking])
        self.has_more = True
        return [item for item in found if self._may_go(item)][:limit]

    def _may_go(self, item: Item) -> bool:
        return question_for(self._dated(item), self._ledger.now, self._ledger.policy) is None

    def _dated(self, item: Item) -> Item:
        lifetime = self._transport.key_lifetime_for(item.kind)
        return transitions.with_key_period(item, self._ledger.now, lifetime)

    def _batches(
        self, destination: str, limit: BatchLimit, room: int, in_flight: list[Flight]
    ) -> list[list[Item]]:
        """Share the ready lanes among the batches, and fill each up from its lanes."""
        batches = [flight.items for flight in in_flight if len(flight.items) > 1]
        batch_room = min(room, MAX_BATCHES_IN_FLIGHT - len(batches))
        heads = self._ready(destination, room if batch_room > 0 else 0)
        sizes = [item.size for item in heads if _fits(item, limit.size // 2)]
        if not sizes:
            return [[item] for item in heads]
        # Read no more than are likely to fit.
        limit = limit._replace(items=min(limit.items, limit.size * len(sizes) // sum(sizes)))
        if len(heads) == room == len(sizes):
            heads = self._ready(destination, batch_room * limit.items)
        lone = [[item] for item in heads if not _fits(item, limit.size // 2)]
        heads = [item for item in heads if _fits(item, limit.size // 2)]
        # With the lanes spread evenly, the server has one batch to run while we settle another.
        lanes = len(heads) + len({item.lane or item.id for batch in batches for item in batch})
        heads = heads[: batch_room * min(limit.items, math.ceil(lanes / MAX_BATCHES_IN_FLIGHT))]
        shares = (heads[start::batch_room] for start in range(min(batch_room, len(heads))))
        return ([self._filled(share, limit) for share in shares] + lone)[:room]

    def _filled(self, heads: list[Item], limit: BatchLimit) -> list[Item]:
        followers_each = limit.items // len(heads) - 1
        load: list[Item] = []
        size_left = limit.size
        for head in heads:
            for item in [head, *self._followers(head, followers_each)]:
                if not _fits(item, size_left):
                    break
                load.append(item)
                size_left -= item.size
        return load

    def _followers(self, head: Item, limit: int) -> Iterator[Item]:
        def can_follow(item: Item) -> bool:
            return item.destination == head.destination and is_free(item) and self._may_go(item)

        behind = self._ledger.behind(head, limit) if head.lane and limit else []
        return takewhile(can_follow, behind)


def _fits(item: Item, size: int) -> bool:
    return item.content_type is None and item.size <= size
