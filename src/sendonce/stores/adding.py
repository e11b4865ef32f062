"""Adding items. It only inserts, so on PostgreSQL it can be part of a caller's transaction."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from msgspec.structs import replace

from sendonce.db.base import Failure, LockTimeoutError
from sendonce.errors import KeyInUseError, StoreError
from sendonce.rules.item import Item, has_same_content
from sendonce.rules.lanes import LaneKey, is_passed_over, lane_of
from sendonce.stores import rows, writing
from sendonce.stores.base import Addition, Snapshot
from sendonce.stores.listing import unsent_of
from sendonce.stores.reading import Reader


def is_conditional(addition: Addition) -> bool:
    """Whether what is stored already can keep it from being added."""
    return addition.item.key_given or addition.decide is not None


def add(
    reader: Reader, additions: Sequence[Addition], *, may_wait: bool, is_repeat: bool = False
) -> list[Snapshot | Failure]:
    """See `Store.add`.

    Unless `may_wait`, an addition fails with `LockTimeoutError` if another transaction holds its
    key or its owner. `is_repeat` says that an earlier try may have stored them.
    """
    results: list[Item | Failure] = []
    new: list[Item] = []
    for must_check, group in groupby(additions, lambda each: is_repeat or is_conditional(each)):
        if not must_check:
            items = _insert(reader, list(group))
            results += items
            new += items
            continue
        for addition in group:
            try:
                with reader.sql.tx.savepoint():
                    item, is_new = _add_conditionally(reader, addition, may_wait)
            except Exception as error:
                if isinstance(error, StoreError) and not isinstance(error, LockTimeoutError):
                    raise
                results.append(Failure(error))
            else:
                results.append(item)
                new += [item] if is_new or is_repeat else []
    items = [each for each in results if isinstance(each, Item)]
    snapshots = {each.item.id: each for each in reader.snapshots(items)}
    if reader.context.on_change:
        reader.context.on_change([snapshots[item.id] for item in new])
    return [snapshots[each.id] if isinstance(each, Item) else each for each in results]


def add_many(reader: Reader, groups: Iterable[Sequence[Addition]]) -> None:
    """See `Store.add_many`."""
    snapshots = []
    for group in groups:
        items = _insert(reader, group)
        if reader.context.on_change:
            snapshots += reader.snapshots(items)
    if reader.context.on_change:
        reader.context.on_change(snapshots)


def add_to_lanes(reader: Reader, items: Sequence[Item]) -> None:
    """Put items, which are in the order of their ids, at the ends of their lanes."""
    now = reader.now
    by_lane: dict[LaneKey, list[Item]] = {}
    for item in items:
        if not is_passed_over(item, now, reader.policy):
            by_lane.setdefault(lane_of(item), []).append(item)
    reader.sql.submit_each(
        "add_to_lanes",
        [
            (*key, first.id, rest[0].id if rest else None, *rows.locate(first.to, first.kind), now)
            for key, (first, *rest) in by_lane.items()
        ],
    )


def _insert(reader: Reader, additions: Sequence[Addition]) -> list[Item]:
    ids = reader.sql.new_ids(len(additions))
    items = [replace(each.item, id=item_id) for each, item_id in zip(additions, ids, strict=True)]
    _store(reader, items, additions, unreserved=items)
    return items


def _store(
    reader: Reader,
    items: Sequence[Item],
    additions: Sequence[Addition],
    unreserved: Sequence[Item] = (),
) -> None:
    """`unreserved` are those whose keys are not stored yet."""
    with reader.sql.together():
        writing.insert_keys(reader.sql, unreserved)
        writing.insert_items(reader.sql, items)
        add_to_lanes(reader, items)
    for item, parts, _ in additions:
        for number, data in enumerate(parts):
            reader.sql.run("insert_part", item.parts, number, data)


def _add_conditionally(reader: Reader, addition: Addition, may_wait: bool) -> tuple[Item, bool]:
    """The item as it is stored, and whether it is new."""
    sql, item = reader.sql, addition.item
    owner = item.owner or ""
    if addition.decide is not None:
        if not sql.tx.lock(f"sendonce decide {owner}", None if may_wait else 0):
            raise LockTimeoutError("Another transaction, still open, has added with decide=.")
        if stored := _stored_under_its_key(reader, item):
            return stored, False
        verdict = addition.decide(reader.snapshots(unsent_of(reader, owner)))
        if isinstance(verdict, Snapshot):
            return verdict.item, False
        item = replace(item, held=verdict == "hold")
    item = replace(item, id=sql.new_ids(1)[0])
    # The unique index decides between two adds of one key. The loop covers the case that the
    # other's item is removed before we have read it.
    while not sql.run("reserve_key", sql.stored_key(item.key), owner, item.id):
        if stored := _stored_under_its_key(reader, item):
            return stored, False
    _store(reader, [item], [addition])
    return item, True


def _stored_under_its_key(reader: Reader, item: Item) -> Item | None:
    stored = reader.find(item.key, item.owner or "")
    if stored is not None and not has_same_content(stored, item):
        raise KeyInUseError(f"The outbox already holds {item.key}, with other content.")
    return stored
