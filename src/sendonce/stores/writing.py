"""Writing items to their tables, with the indexes and counters that follow them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sendonce.rules.destinations import EVERY_OWNER
from sendonce.rules.item import Item
from sendonce.rules.lanes import lane_of
from sendonce.stores import rows
from sendonce.stores.queries import Queries

# An item as it is stored, and what it becomes; None if it is removed.
Change = tuple[Item, Item | None]


def insert_items(sql: Queries, items: Sequence[Item]) -> None:
    """Store new items, which have their ids. Their keys and lanes are the caller's to add."""
    sql.submit_each("insert_lane_items", [(*lane_of(item), item.id) for item in items])
    _insert_rows(sql, items)
    change_counters(sql, ((item.owner, rows.stored_status(item), 1) for item in items))


def insert_keys(sql: Queries, items: Sequence[Item]) -> None:
    stored_key = sql.stored_key
    sql.submit_each("insert_keys", [(stored_key(it.key), it.owner or "", it.id) for it in items])


def write_changes(sql: Queries, changes: Sequence[Change]) -> None:
    """Replace or remove stored items. Each appears once."""
    from_backlog: list[tuple[int]] = []
    from_results: list[tuple[int]] = []
    kept, old_keys, new_keys, removed, unneeded_parts, moves = [], [], [], [], [], []
    for before, after in changes:
        (from_backlog if rows.is_in_backlog(before) else from_results).append((before.id,))
        moves.append((before.owner, rows.stored_status(before), -1))
        if after is None:
            removed.append((*lane_of(before), before.id))
        else:
            kept.append(after)
            moves.append((after.owner, rows.stored_status(after), 1))
        if after is None or after.key != before.key:
            old_keys.append((sql.stored_key(before.key), before.owner or ""))
            new_keys += [after] if after else []
        if before.parts and not (after and after.parts):
            unneeded_parts.append((before.parts,))
    sql.submit_each("delete_backlog", from_backlog)
    sql.submit_each("delete_results", from_results)
    sql.submit_each("delete_keys", old_keys)
    sql.submit_each("delete_lane_items", removed)
    sql.submit_each("delete_parts", unneeded_parts)
    insert_keys(sql, new_keys)
    _insert_rows(sql, kept)
    change_counters(sql, moves)


def change_counters(sql: Queries, moves: Iterable[tuple[str | None, str, int]]) -> None:
    """Each move is an owner, a status, and how many more items have it."""
    sums: dict[tuple[str, str], int] = defaultdict(int)
    for owner, status, move in moves:
        sums[owner or "", status] += move
    for (_, status), move in list(sums.items()):
        sums[EVERY_OWNER, status] += move
    sql.submit_each("change_counters", [(*key, move) for key, move in sums.items() if move])


def _insert_rows(sql: Queries, items: Sequence[Item]) -> None:
    backlog, results = [], []
    for item in items:
        if rows.is_in_backlog(item):
            backlog.append(rows.backlog_row(item, sql.stored_key(item.key)))
        else:
            results.append(rows.result_row(item, sql.stored_key(item.key)))
    sql.submit_each("insert_backlog", backlog)
    sql.submit_each("insert_results", results)
