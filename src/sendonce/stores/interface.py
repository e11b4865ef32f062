"""What a store promises. `sendonce.testing.contract.StoreContract` tests it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from sendonce.errors import MisuseError
from sendonce.rules.item import Item, Outage
from sendonce.rules.lanes import Place, lane_of, lined_up
from sendonce.stores.indexes import Index

T = TypeVar("T")
Position = tuple[Any, ...]
# An item as it is stored, and what it becomes; None to delete it.
Change = tuple[Item, Item | None]


class View(ABC):
    """The store as one update or read sees it, its own writes included."""

    @abstractmethod
    def now(self) -> float:
        """The clock that all users of this store share."""

    @abstractmethod
    def get(self, ids: Sequence[int]) -> list[Item]:
        """Those of the items that exist, in any order."""

    @abstractmethod
    def scan(
        self,
        index: Index,
        prefixes: Sequence[Position],
        limit: int,
        after: Position = (),
        up_to: float | None = None,
    ) -> list[Item]:
        """For each prefix in turn, the first `limit` items whose index columns start with it.

        The columns that follow the prefix (and last the id) must compare above `after`, as far
        as that goes, and the first of them may be at most `up_to`. All prefixes are of one length.
        """

    @abstractmethod
    def insert(self, items: Sequence[Item]) -> None:
        """Store new items, in order, each under an id above all that are in use."""

    def add(self, items: Sequence[Item]) -> list[Item]:
        """Put new items at the ends of their lanes."""
        turns = {(*lane_of(item), Place.TURN) for item in items if item.lane}
        placed = lined_up(items, {lane_of(head) for head in self.scan("lane", list(turns), 1)})
        self.insert(placed)
        return placed

    def guard(self, owner: str, key: str | None = None) -> list[Item]:
        """For a store in which callers' transactions add side by side.

        Until this update ends, no other gets past the same call. Returns the owner's items (with
        that key, if one is given) that are added and that `scan` may not find yet.
        """
        return []

    @abstractmethod
    def put(self, changes: Sequence[Change]) -> None:
        """Replace or delete items. Each appears once, and keeps its owner, lane and destination."""

    @abstractmethod
    def tallies(self, owner: str | None = None) -> dict[tuple[str, str], int]:
        """How many items there are by (owner, state), of all owners or one. No count is 0."""

    @abstractmethod
    def part(self, name: str, number: int) -> bytes | None:
        """A piece of a large body."""

    @abstractmethod
    def put_part(self, name: str, number: int, data: bytes) -> None: ...

    @abstractmethod
    def delete_parts(self, name: str) -> None: ...

    @abstractmethod
    def outages(self) -> dict[str, Outage]:
        """By destination."""

    @abstractmethod
    def put_outage(self, destination: str, outage: Outage | None) -> None: ...


class Store(ABC):
    """No other writer, in any thread or process, comes between an update's reads and writes."""

    is_remote = False  # An update is mostly spent waiting for a server.

    @abstractmethod
    def update(self, fn: Callable[[View], T]) -> T:
        """Run `fn`, and return its result once its writes are durable. All happen, or none."""

    def append(self, items: Sequence[Item]) -> None:
        """An update that only adds. As it reads nothing, a store may have a quicker way."""
        self.update(lambda view: view.add(items))

    def update_within(
        self, transaction: object, fn: Callable[[View], T], committed: Callable[[T], object]
    ) -> T:
        """An update inside the caller's own transaction. `committed` gets its result, if it is."""
        raise MisuseError(f"A {type(self).__name__} cannot join a transaction.")

    @abstractmethod
    def read(self, fn: Callable[[View], T]) -> T:
        """Run `fn` on one state of the store."""

    @abstractmethod
    def revision(self) -> int:
        """A number that changes after an update from anywhere. Cheap enough to poll."""

    def presence(self, sender: str) -> AbstractContextManager[None]:
        """Held by a sender while it lives."""
        return nullcontext()

    def is_gone(self, sender: str) -> bool:
        """True only if that sender is known to be dead. Otherwise its claims have to lapse."""
        return False

    def shrink(self) -> None:  # noqa: B027 (optional)
        """Give back the room of deleted items."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Let go of files and connections."""


def tally_changes(changes: Iterable[tuple[Item | None, Item | None]]) -> dict[tuple[str, str], int]:
    """How adding, replacing and deleting these items moves the tallies."""
    moves: dict[tuple[str, str], int] = defaultdict(int)
    for before, after in changes:
        if before is not None:
            moves[before.owner or "", before.state] -= 1
        if after is not None:
            moves[after.owner or "", after.state] += 1
    return moves
