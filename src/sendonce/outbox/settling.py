"""Recording what came of requests."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sendonce.outbox.ledger import Ledger
from sendonce.rules import transitions
from sendonce.rules.item import Item
from sendonce.rules.outcome import Outcome
from sendonce.stores.interface import Change


class Flight(NamedTuple):
    """The claimed items of one request: one item, or a batch. They share a token."""

    token: str
    items: list[Item]


class Landing(NamedTuple):
    flight: Flight
    outcomes: Sequence[Outcome]


def settle(
    ledger: Ledger, landings: Sequence[Landing], chance: Callable[[], float]
) -> list[Change]:
    """Record what came of these flights. The caller passes on the turns after these changes."""
    if not landings:
        return []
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
    changes: list[Change] = [
        (stored[id_], item) for id_, item in settled.items() if item is not stored[id_]
    ]
    ledger.put(changes)
    _note_outages(ledger, landings)
    return changes


def _identity(item: Item) -> tuple[object, ...]:
    return item.key, item.owner, item.digest


def _note_outages(ledger: Ledger, landings: Sequence[Landing]) -> None:
    causes: dict[str, str | None] = {}
    reached = set()
    for flight, outcomes in landings:
        if outcomes[0].name == "offline":
            causes[flight.items[0].destination] = outcomes[0].error
        elif outcomes[0].name not in ("abandoned", "postponed"):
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
