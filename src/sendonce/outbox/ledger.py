"""The queue during one update or read: a store's view, one moment, and one policy."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from sendonce.outbox.item_view import ItemView, Surroundings
from sendonce.rules.item import Item, Outage
from sendonce.rules.lanes import Lane, Place, lane_of, pass_turn, place_of
from sendonce.rules.policy import Policy
from sendonce.stores import Store, View
from sendonce.stores.indexes import Index, position_of
from sendonce.stores.interface import Change, Position

PAGE = 256


class Ledger:
    """Changes go through `save`, which keeps each lane's turn where it belongs."""

    def __init__(self, store: Store, view: View, now: float, policy: Policy) -> None:
        self.store = store
        self.view = view
        self.now = now
        self.policy = policy
        self.changes: list[tuple[Item | None, Item | None]] = []
        self._heads: dict[Lane, str | None] = {}

    @cached_property
    def outages(self) -> dict[str, Outage]:
        return self.view.outages()

    def find(self, key: str, owner: str | None) -> Item | None:
        """A key that we made is unique, and needs no owner. One that was given is its owner's."""
        for item in self.view.scan("key", [(key, owner or "")], 1):
            return item
        if owner is not None:
            return None
        return next((item for item in self.walk("key", (key,)) if not item.key_given), None)

    def walk(
        self, index: Index, prefix: Position, after: Position = (), up_to: float | None = None
    ) -> Iterator[Item]:
        """A scan without a limit, read a page at a time."""
        while True:
            page = self.view.scan(index, [prefix], PAGE, after, up_to)
            yield from page
            if len(page) < PAGE:
                return
            after = position_of(page[-1], index)[len(prefix) :]

    def save(self, changes: Sequence[Change]) -> None:
        self.put(changes)
        self.put(self.turns_after(changes))

    def put(self, changes: Sequence[Change]) -> None:
        """Write, and leave the turns alone."""
        if not changes:
            return
        self.view.put(changes)
        for before, after in changes:
            if before.parts and (after is None or after.parts is None):
                self.view.delete_parts(before.parts)
        self.changes += changes
        self._heads.clear()

    def turns_after(self, written: Sequence[Change]) -> list[tuple[Item, Item]]:
        """The changes that pass the turn on, in the lanes that these writes were in."""
        lanes = list(dict.fromkeys(lane_of(before) for before, _ in written if before.lane))
        turns = []
        for first in self.view.scan("lane", lanes, 1, (Place.DONE,), Place.BEHIND):
            behind = [] if first.turn_at is None else self.behind(first, 1)
            turns += pass_turn(first, behind[0] if behind else None, self.now)
        return turns

    def behind(self, head: Item, limit: int) -> list[Item]:
        return self.view.scan("lane", [(*lane_of(head), Place.BEHIND)], limit)

    def show(self, item: Item) -> ItemView:
        surroundings = self.surroundings(item)
        return ItemView(item, self.store, self.now, self.policy, lambda: surroundings)

    def news(self) -> list[ItemView]:
        """How each item that changed stands now."""
        latest: dict[tuple[str | None, str], tuple[Item, bool]] = {}
        for before, after in self.changes:
            if before is not None:
                latest[before.owner, before.key] = before, False
            if after is not None:
                latest[after.owner, after.key] = after, True
        shown = []
        for item, is_kept in latest.values():
            shown.append(self.show(item))
            if not is_kept:
                shown[-1].status = "removed"
        return shown

    def surroundings(self, item: Item) -> Surroundings:
        """The key of the item that it waits behind, and its destination's outage."""
        if item.state == "sent":
            return None, None
        head = None
        if item.lane and item.state != "sending" and place_of(item) == Place.BEHIND:
            lane = lane_of(item)
            if lane not in self._heads:
                found = self.view.scan("lane", [(*lane, Place.TURN)], 1)
                self._heads[lane] = found[0].key if found else None
            head = self._heads[lane]
        return head, self.outages.get(item.destination)
