"""A round is one update: it settles every attempt that has ended, and claims what can go next."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from sendonce.outbox.attempt import BatchLimit, Transport
from sendonce.outbox.keys import new_key
from sendonce.outbox.ledger import PAGE, Ledger
from sendonce.rules import transitions
from sendonce.rules.item import Item
from sendonce.rules.lanes import is_free
from sendonce.rules.outcome import Outcome
from sendonce.rules.status import is_running, question_for
from sendonce.stores.interface import Change, Position

# Enough to keep both ends busy, and few enough to share a thin link.
MAX_BATCHES_IN_FLIGHT = 4


class Flight(NamedTuple):
    """The claimed items of one request: one item, or a batch. They share a token."""

    token: str
    items: list[Item]


class Landing(NamedTuple):
    flight: Flight
    outcomes: Sequence[Outcome]


def settle(ledger: Ledger, landings: Sequence[Landing], chance: Callable[[], float]) -> int:
    """Record what came of these flights. Returns how many items that made sent."""
    if not landings:
        return 0
    ids = list({item.id for flight, _ in landings for item in flight.items})
    stored = {item.id: item for item in ledger.view.get(ids)}
    settled: dict[int, Item] = {}
    for flight, outcomes in landings:
        stopped_lanes = set()
        for claimed, outcome in zip(flight.items, outcomes, strict=True):
            item = settled.get(claimed.id) or stored.get(claimed.id)
            if item is None or (item.key, item.owner, item.digest) != _identity(claimed):
                continue  # It was discarded, or given a new key, while we were away.
            if outcome.name != "sent" and item.lane:
                if item.lane in stopped_lanes:
                    outcome = transitions.behind_a_failure(outcome)
                stopped_lanes.add(item.lane)
            settled[item.id] = transitions.settle(
                item, flight.token, outcome, ledger.now, ledger.policy, chance()
            )
    changes = [(stored[id_], item) for id_, item in settled.items() if item is not stored[id_]]
    ledger.save(changes)
    _note_outages(ledger, landings)
    return sum(item.state == "sent" for _, item in changes)


def _identity(item: Item) -> tuple[object, ...]:
    return item.key, item.owner, item.digest


def _note_outages(ledger: Ledger, landings: Sequence[Landing]) -> None:
    causes: dict[str, str | None] = {}
    reached = set()
    for flight, outcomes in landings:
        if outcomes[0].name == "offline":
            causes[flight.items[0].destination] = outcomes[0].error
        elif outcomes[0].name != "abandoned":
            reached.add(flight.items[0].destination)
    for destination in reached & ledger.outages.keys():
        del ledger.outages[destination]
        ledger.view.put_outage(destination, None)
    for destination in causes.keys() - reached:
        before = ledger.outages.get(destination)
        ledger.outages[destination] = transitions.outage_after(
            before, destination, causes[destination], ledger.now, ledger.policy
        )
        ledger.view.put_outage(destination, ledger.outages[destination])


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
        self.has_more = False  # It stopped early, after setting aside many items that must ask.

    def claim(self, in_flight: Sequence[Flight], due_by: float) -> list[Flight]:
        """`concurrency` holds for each destination, so that a dead one cannot use it all up."""
        ledger = self._ledger
        requests = Counter(flight.items[0].destination for flight in in_flight)
        batches = Counter(each.items[0].destination for each in in_flight if len(each.items) > 1)
        loads: list[list[Item]] = []
        for destination in list(destinations(ledger, self._owner)):
            room = ledger.policy.concurrency - requests[destination]
            if outage := ledger.outages.get(destination):
                # The second test keeps a flush from probing again and again.
                is_due = not is_running(outage.probe, ledger.now) and not (
                    due_by < outage.probe.ends_at <= ledger.now
                )
                if is_due and not requests[destination]:
                    loads += [[item] for item in self._ready(destination, 1)]
            elif limit := self._transport.batch_limit(destination):
                batch_room = min(room, MAX_BATCHES_IN_FLIGHT - batches[destination])
                loads += self._batches(destination, limit, room, batch_room)
            else:
                loads += [[item] for item in self._ready(destination, room)]
        return self._claim_loads(loads)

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
        self, destination: str, limit: BatchLimit, room: int, batch_room: int
    ) -> list[list[Item]]:
        """Share the ready lanes among the batches, and fill each up from its lanes."""
        heads = self._ready(destination, batch_room * limit.items)
        lone = [[item] for item in heads if not _fits(item, limit.size)]
        heads = [item for item in heads if _fits(item, limit.size)]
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
