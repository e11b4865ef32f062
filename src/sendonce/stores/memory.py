"""A store in memory, for tests. Nothing ever falls back to it."""

import threading
import time
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from sendonce.errors import InvalidInputError
from sendonce.rules.item import Item, Outage
from sendonce.stores.indexes import INDEXES, Index, position_of
from sendonce.stores.interface import Change, Position, Store, View, tally_changes

T = TypeVar("T")


class MemoryStore(Store):
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._view = _MemoryView()
        self._updating = False
        self._revision = 0

    def update(self, fn: Callable[[View], T]) -> T:
        with self._lock:
            if self._updating:
                raise InvalidInputError("An update cannot start another update.")
            self._updating = True
            try:
                result = fn(self._view)
                self._revision += bool(self._view.undo)
                self._view.undo.clear()
                return result
            finally:
                while self._view.undo:
                    self._view.undo.pop()()
                self._updating = False

    def read(self, fn: Callable[[View], T]) -> T:
        with self._lock:
            return fn(self._view)

    def revision(self) -> int:
        return self._revision


class _MemoryView(View):
    def __init__(self) -> None:
        self.undo: list[Callable[[], None]] = []
        self._items: dict[int, Item] = {}
        self._indexes: dict[Index, list[Position]] = {index: [] for index in INDEXES}
        self._tallies: Counter[tuple[str, str]] = Counter()
        self._parts: dict[tuple[str, int], bytes] = {}
        self._outages: dict[str, Outage] = {}
        self._last_id = 0

    def now(self) -> float:
        return time.time()

    def get(self, ids: Sequence[int]) -> list[Item]:
        return [self._items[each] for each in ids if each in self._items]

    def scan(
        self,
        index: Index,
        prefixes: Sequence[Position],
        limit: int,
        after: Position = (),
        up_to: float | None = None,
    ) -> list[Item]:
        entries = self._indexes[index]

        def find(bisect: Callable[..., int], start: Position) -> int:
            return bisect(entries, start, key=lambda entry: entry[: len(start)])

        found: list[Position] = []
        for prefix in prefixes:
            first = find(bisect_right, prefix + after) if after else find(bisect_left, prefix)
            end = find(bisect_right, prefix if up_to is None else (*prefix, up_to))
            found += entries[first : min(end, first + limit)]
        return [self._items[entry[-1]] for entry in found]

    def insert(self, items: Sequence[Item]) -> None:
        for item in items:
            self._last_id += 1
            self._write(self._last_id, replace(item, id=self._last_id))

    def put(self, changes: Sequence[Change]) -> None:
        for before, after in changes:
            self._write(before.id, after)

    def tallies(self, owner: str | None = None) -> dict[tuple[str, str], int]:
        return {of: n for of, n in self._tallies.items() if n and owner in (None, of[0])}

    def part(self, name: str, number: int) -> bytes | None:
        return self._parts.get((name, number))

    def put_part(self, name: str, number: int, data: bytes) -> None:
        self._change(self._parts, (name, number), data)

    def delete_parts(self, name: str) -> None:
        for part in [part for part in self._parts if part[0] == name]:
            self._change(self._parts, part, None)

    def outages(self) -> dict[str, Outage]:
        return dict(self._outages)

    def put_outage(self, destination: str, outage: Outage | None) -> None:
        self._change(self._outages, destination, outage)

    def _change(self, table: dict[Any, Any], key: object, value: object) -> None:
        self.undo.append(partial(_set, table, key, table.get(key)))
        _set(table, key, value)

    def _write(self, item_id: int, item: Item | None) -> None:
        self.undo.append(partial(self._set_item, item_id, self._items.get(item_id)))
        self._set_item(item_id, item)

    def _set_item(self, item_id: int, item: Item | None) -> None:
        before = self._items.get(item_id)
        for index, entry in _entries(before):
            del self._indexes[index][bisect_left(self._indexes[index], entry)]
        for index, entry in _entries(item):
            insort(self._indexes[index], entry)
        self._tallies.update(tally_changes([(before, item)]))
        _set(self._items, item_id, item)


def _set(table: dict[Any, Any], key: object, value: object) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value


def _entries(item: Item | None) -> list[tuple[Index, Position]]:
    if item is None:
        return []
    positions = ((index, position_of(item, index)) for index in INDEXES)
    return [(index, position) for index, position in positions if None not in position]
