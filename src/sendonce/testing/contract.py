"""The tests that every store must pass. This module needs pytest."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from typing import Any

import pytest
from msgspec.structs import replace

from sendonce.rules.item import Delay, Item, Outage
from sendonce.stores import Store, View
from sendonce.stores.indexes import INDEXES, Index, position_of
from sendonce.stores.interface import Change, Position
from sendonce.testing.sample_items import TIMES, sample_item, scanned, varied_item

_ALL = 10_000
_OUTAGE = Outage("https://example.com", "no route", TIMES[0], Delay(TIMES[1], TIMES[2]))


class StoreContract:
    """Subclass it as `Test...`, and add a fixture `store` that gives each test an empty store."""

    def test_a_new_store_is_empty(self, store: Store) -> None:
        assert store.read(_contents) == ([], {}, None, {})

    def test_items_come_back_whole_with_ids_in_the_order_of_adding(self, store: Store) -> None:
        items = _varied(100)
        store.update(lambda view: view.insert(items[:50]))
        store.update(lambda view: view.insert(items[50:]))
        assert [replace(item, id=0) for item in store.read(_items)] == items

    def test_names_are_kept_exactly(self, store: Store) -> None:
        names = ["ann", "Ann", "ann ", "caf\xe9", "cafe\u0301", "\U0001f44d", "%_'\"\\?", "42"]
        store.append([sample_item("one-key", owner=name, lane=name) for name in names])
        for name in names:
            assert [item.owner for item in _scan(store, "key", ("one-key", name))] == [name]
            assert [item.lane for item in _scan(store, "lane", (name, name))] == [name]

    def test_a_new_id_is_above_all_in_use(self, store: Store) -> None:
        store.append([sample_item(key) for key in "abc"])
        store.update(lambda view: view.put([(item, None) for item in _items(view)[:2]]))
        store.append([sample_item("d")])
        assert _keys(store.read(_items)) == ["c", "d"]

    def test_get_returns_only_what_exists(self, store: Store) -> None:
        store.append([sample_item("a"), sample_item("b")])
        first, second = store.read(_items)
        assert store.read(lambda view: view.get([second.id + 1, first.id])) == [first]
        assert store.read(lambda view: view.get([])) == []

    def test_an_update_sees_its_own_writes_and_returns_its_result(self, store: Store) -> None:
        seen = store.update(_write_everything)
        assert (_keys(seen[0]), seen[1]) == (["new"], {("", "waiting"): 1})
        assert seen[2:] == (b"data", {_OUTAGE.destination: _OUTAGE})
        assert store.read(_contents) == seen

    def test_an_update_that_raises_changes_nothing(self, store: Store) -> None:
        store.append([sample_item("a"), sample_item("b")])
        before = store.read(_contents)

        def fail(view: View) -> None:
            first, second = _items(view)
            view.put([(first, None), (second, replace(second, key="c", state="stuck"))])
            _write_everything(view)
            raise ZeroDivisionError

        with pytest.raises(ZeroDivisionError):
            store.update(fail)
        assert store.read(_contents) == before
        assert _keys(_scan(store, "key", ())) == ["a", "b"]

    def test_no_writer_comes_between_a_read_and_a_write(self, store: Store) -> None:
        store.append([sample_item("counter")])

        def count_up(view: View) -> int:
            [item] = view.scan("key", [("counter", "")], 1)
            time.sleep(0.001)  # Gives the other threads their chance.
            view.put([(item, replace(item, size=item.size + 1))])
            return item.size

        assert sorted(_in_threads(lambda _: store.update(count_up), 40)) == list(range(2, 42))

    def test_only_one_of_many_writers_finds_the_queue_empty(self, store: Store) -> None:
        def add_if_empty(key: str, view: View) -> None:
            if not view.scan("lane", [("",)], 1):
                time.sleep(0.005)
                view.add([sample_item(key)])

        _in_threads(lambda number: store.update(partial(add_if_empty, str(number))), 8)
        assert len(store.read(_items)) == 1

    def test_a_failed_update_takes_no_other_with_it(self, store: Store) -> None:
        def add(number: int, view: View) -> float:
            view.add([sample_item(str(number))])
            return 1 / (number % 2)

        def succeeds(number: int) -> bool:
            try:
                return store.update(partial(add, number)) == 1
            except ZeroDivisionError:
                return False

        assert _in_threads(succeeds, 40) == [False, True] * 20
        assert sorted(map(int, _keys(store.read(_items)))) == list(range(1, 40, 2))

    def test_a_read_sees_one_state(self, store: Store) -> None:
        def look(view: View) -> int:
            before = len(_items(view))
            time.sleep(0.002)
            return sum(view.tallies().values()) - before

        def add_and_look(number: int) -> int:
            store.update(lambda view: view.add([sample_item(str(number))]))
            return store.read(look)

        assert _in_threads(add_and_look, 24) == [0] * 24

    def test_appends_and_updates_keep_one_order(self, store: Store) -> None:
        items = [sample_item(str(number), lane="a") for number in range(1300)]
        store.append(items[:1])
        store.update(lambda view: view.add(items[1:2]))
        store.append(items[2:3])
        store.append(items[3:-1])
        store.append(items[-1:])
        assert _keys(_scan(store, "lane", ("", "a"))) == _keys(items)

    def test_one_item_of_a_lane_has_the_turn(self, store: Store) -> None:
        lanes = [(None, "a"), ("ann", "a"), (None, "b"), (None, None)]

        def add(number: int) -> None:
            owner, lane = lanes[number % 4]
            store.append([sample_item(str(number), owner=owner, lane=lane)])

        _in_threads(add, 40)
        for owner, lane in lanes:
            items = [
                item for item in store.read(_items) if (item.owner, item.lane) == (owner, lane)
            ]
            has_turn = [item.turn_at is not None for item in items]
            assert has_turn == [True] + [lane is None] * 9

    @pytest.mark.parametrize("index", INDEXES)
    def test_a_scan_gives_what_sorting_every_item_gives(self, store: Store, index: Index) -> None:
        items = _fill_and_change(store)
        listed = scanned(items, index, (), (), None)
        assert len(listed) > 3

        def check(view: View, prefix: Position, after: Position, up_to: float | None) -> None:
            expected = scanned(items, index, prefix, after, up_to)
            for limit in (2, _ALL):
                found = view.scan(index, [prefix], limit, after, up_to)
                assert found == expected[:limit], (prefix, limit, after, up_to)

        def check_all(view: View) -> None:
            position: Position = position_of(listed[len(listed) // 2], index)
            for start in range(len(position)):
                is_number = not isinstance(position[start], str)
                for end in range(start, len(position) + 1):
                    for up_to in (None, position[start]) if is_number else (None,):
                        check(view, position[:start], position[start:end], up_to)

        store.read(check_all)

    def test_a_scan_takes_its_prefixes_in_turn_each_with_the_limit(self, store: Store) -> None:
        store.append([sample_item(f"{lane}{n}", lane=lane) for n in range(3) for lane in "ab"])
        prefixes = [("", "b"), ("", "none"), ("", "a")]
        found = store.read(lambda view: view.scan("lane", prefixes, 2))
        assert _keys(found) == ["b0", "b1", "a0", "a1"]
        assert store.read(lambda view: view.scan("lane", [], 2)) == []

    def test_tallies_follow_every_change(self, store: Store) -> None:
        items = _fill_and_change(store)
        expected = Counter((item.owner or "", item.state) for item in items)
        assert store.read(lambda view: view.tallies()) == expected
        for owner in ("", "ann", "nobody"):
            own = {of: number for of, number in expected.items() if of[0] == owner}
            assert store.read(partial(_tallies, owner)) == own
        store.update(lambda view: view.put([(item, None) for item in items]))
        assert store.read(_contents) == ([], {}, None, {})

    def test_parts_are_kept_and_deleted_by_name(self, store: Store) -> None:
        parts = {("a", 0): bytes(range(256)) * 1024, ("a", 1): b"end", ("ab", 0): b"other"}

        def write(view: View) -> None:
            for where, data in parts.items():
                view.put_part(*where, data)

        def read(view: View) -> list[bytes | None]:
            return [view.part(*where) for where in [*parts, ("a", 2)]]

        store.update(write)
        assert store.read(read) == [*parts.values(), None]
        store.update(lambda view: view.delete_parts("a"))
        assert store.read(read) == [None, None, b"other", None]

    def test_an_outage_is_replaced_and_removed(self, store: Store) -> None:
        def put(destination: str, outage: Outage | None) -> dict[str, Outage]:
            store.update(lambda view: view.put_outage(destination, outage))
            return store.read(lambda view: view.outages())

        other, later = replace(_OUTAGE, destination=""), replace(_OUTAGE, cause="unknown name")
        assert put("", None) == {}
        put("", other)
        put(_OUTAGE.destination, _OUTAGE)
        assert put(_OUTAGE.destination, later) == {"": other, _OUTAGE.destination: later}
        assert put(_OUTAGE.destination, None) == {"": other}

    def test_the_revision_changes_after_every_kind_of_write(self, store: Store) -> None:
        writes: list[Callable[[], object]] = [
            lambda: store.append([sample_item("a")]),
            lambda: store.update(lambda view: view.add([sample_item("b")])),
            lambda: store.update(lambda view: view.put([(_items(view)[0], None)])),
            lambda: store.update(lambda view: view.put_outage(_OUTAGE.destination, _OUTAGE)),
        ]
        for write in writes:
            before, deadline = store.revision(), time.monotonic() + 20
            write()
            while store.revision() == before:  # The news may come over a network.
                assert time.monotonic() < deadline, "The revision did not change."
                time.sleep(0.005)

    def test_the_clock_is_in_seconds_since_1970(self, store: Store) -> None:
        assert abs(store.update(lambda view: view.now()) - time.time()) < 3600

    def test_a_living_sender_is_never_gone(self, store: Store) -> None:
        with store.presence("first"), store.presence("second"):
            assert not store.is_gone("first")
            assert not store.update(lambda _: store.is_gone("second"))

    def test_shrinking_loses_nothing(self, store: Store) -> None:
        _fill_and_change(store)
        before = store.update(_write_everything)
        store.shrink()
        assert store.read(_contents) == before


def _varied(count: int, seed: int = 0) -> list[Item]:
    chance = random.Random(seed)
    return [varied_item(f"key{number:03}", chance) for number in range(count)]


def _fill_and_change(store: Store) -> list[Item]:
    """Add items, then delete, replace and rename some. Returns what the store must now hold."""
    store.update(lambda view: view.insert(_varied(120)))
    stored = store.read(_items)
    changes: list[Change] = [(item, None) for item in stored[::6]]
    for item, other in zip(stored[1::2], _varied(60, seed=1), strict=True):
        kept = {name: getattr(item, name) for name in ("id", "owner", "lane", "destination")}
        key = item.key if other.strict_order else f"new{item.key}"
        changes.append((item, replace(other, key=key, **kept)))
    store.update(lambda view: view.put(changes))
    latest = {before.id: after for before, after in changes}
    return [after for item in stored if (after := latest.get(item.id, item))]


def _write_everything(view: View) -> tuple[Any, ...]:
    view.add([sample_item("new")])
    view.put_part("body", 0, b"data")
    view.put_outage(_OUTAGE.destination, _OUTAGE)
    return _contents(view)


def _contents(view: View) -> tuple[Any, ...]:
    return _items(view), view.tallies(), view.part("body", 0), view.outages()


def _items(view: View) -> list[Item]:
    return sorted(view.scan("state", [()], _ALL), key=attrgetter("id"))


def _tallies(owner: str, view: View) -> dict[tuple[str, str], int]:
    return view.tallies(owner)


def _scan(store: Store, index: Index, prefix: Position) -> list[Item]:
    return store.read(lambda view: view.scan(index, [prefix], _ALL))


def _keys(items: Iterable[Item]) -> list[str]:
    return [item.key for item in items]


def _in_threads(fn: Callable[[int], Any], count: int) -> list[Any]:
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(fn, range(count)))
