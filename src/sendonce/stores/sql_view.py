"""The outbox's queries, written once for every engine."""

from collections.abc import Sequence
from functools import cache

import msgspec

from sendonce.db import Transaction
from sendonce.errors import StoreFormatError
from sendonce.rules.item import Item, Outage
from sendonce.stores.indexes import INDEXES, Columns, Index, columns_of
from sendonce.stores.interface import Change, Position, View, tally_changes

FILING_STEP = 1000

encode = msgspec.msgpack.Encoder().encode
_decode_item = msgspec.msgpack.Decoder(Item).decode

_INSERT = (
    f"INSERT INTO sendonce_items ({', '.join(Columns._fields)}, record)"
    f" VALUES ({'?, ' * len(Columns._fields)}?)"
)
# An update that names a column rewrites its indexes, so it leaves out those that rarely change.
_FIXED = Columns._fields.index("state")
CHANGING = Columns._fields[_FIXED:]
_UPDATE = f"UPDATE sendonce_items SET {' = ?, '.join(CHANGING)} = ?, record = ? WHERE id = ?"
_MOVE_TALLY = """
    INSERT INTO sendonce_tallies VALUES (?, ?, ?)
    ON CONFLICT (owner, state) DO UPDATE SET items = sendonce_tallies.items + excluded.items
"""


class SqlView(View):
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def now(self) -> float:
        return self._tx.now()

    def get(self, ids: Sequence[int]) -> list[Item]:
        return self._items("SELECT id, record FROM sendonce_items WHERE id = ?", list(zip(ids)))

    def scan(
        self,
        index: Index,
        prefixes: Sequence[Position],
        limit: int,
        after: Position = (),
        up_to: float | None = None,
    ) -> list[Item]:
        if not prefixes:
            return []
        sql = scan_sql(index, len(prefixes[0]), len(after), up_to is not None)
        bounds = (*after, limit) if up_to is None else (*after, up_to, limit)
        return self._items(sql, [prefix + bounds for prefix in prefixes])

    def insert(self, items: Sequence[Item]) -> None:
        self._insert_rows([(*columns_of(item), encode(item)) for item in items])
        self._tally([(None, item) for item in items])

    def put(self, changes: Sequence[Change]) -> None:
        updates, deletions = [], []
        for before, after in changes:
            if after is None:
                deletions.append(before.id)
                continue
            if after.key != before.key:
                rename = "UPDATE sendonce_items SET key = ? WHERE id = ?"
                self._tx.execute(rename, (after.key, before.id))
            updates.append((*columns_of(after)[_FIXED:], encode(after), before.id))
        self._delete_rows(deletions)
        self._update_rows(updates)
        self._tally(changes)

    def tallies(self, owner: str | None = None) -> dict[tuple[str, str], int]:
        sql = "SELECT owner, state, items FROM sendonce_tallies WHERE items > 0"
        if owner is None:
            rows = self._tx.execute(sql)
        else:
            rows = self._tx.execute(f"{sql} AND owner = ?", (owner,))
        return {(whose, state): items for whose, state, items in rows}

    def part(self, name: str, number: int) -> bytes | None:
        sql = "SELECT data FROM sendonce_parts WHERE name = ? AND number = ?"
        rows = self._tx.execute(sql, (name, number))
        return rows[0][0] if rows else None

    def put_part(self, name: str, number: int, data: bytes) -> None:
        self._tx.execute("INSERT INTO sendonce_parts VALUES (?, ?, ?)", (name, number, data))

    def delete_parts(self, name: str) -> None:
        self._tx.execute("DELETE FROM sendonce_parts WHERE name = ?", (name,))

    def outages(self) -> dict[str, Outage]:
        rows = self._tx.execute("SELECT destination, record FROM sendonce_outages")
        return {where: msgspec.msgpack.decode(record, type=Outage) for where, record in rows}

    def put_outage(self, destination: str, outage: Outage | None) -> None:
        self._tx.execute("DELETE FROM sendonce_outages WHERE destination = ?", (destination,))
        if outage is not None:
            row = (destination, encode(outage))
            self._tx.execute("INSERT INTO sendonce_outages VALUES (?, ?)", row)

    def append(self, items: Sequence[Item]) -> None:
        """Store items as arrivals: in no index, and unseen until they are filed."""
        rows = [(encode(item),) for item in items]
        self._tx.execute_many("INSERT INTO sendonce_arrivals (record) VALUES (?)", rows)

    def has_arrivals(self) -> bool:
        return bool(self._tx.execute("SELECT 1 FROM sendonce_arrivals LIMIT 1"))

    def file_arrivals(self) -> None:
        oldest = "SELECT id, record FROM sendonce_arrivals ORDER BY id LIMIT ?"
        while arrivals := self._items(oldest, [(FILING_STEP,)]):
            ids = [(item.id,) for item in arrivals]
            self._tx.execute_many("DELETE FROM sendonce_arrivals WHERE id = ?", ids)
            self.add(arrivals)

    def _items(self, sql: str, parameters: Sequence[Sequence[object]]) -> list[Item]:
        items = []
        for item_id, record in self._tx.execute_many(sql, parameters):
            try:
                item = _decode_item(record)
            except msgspec.DecodeError as error:
                where = self._tx.database.name if self._tx.database else "The outbox"
                raise StoreFormatError(f"{where} is damaged (item {item_id}: {error}).") from error
            msgspec.structs.force_setattr(item, "id", item_id)  # Unknown when it was first stored.
            items.append(item)
        return items

    def _insert_rows(self, rows: Sequence[Position]) -> None:
        self._tx.execute_many(_INSERT, rows)

    def _update_rows(self, rows: Sequence[Position]) -> None:
        self._tx.execute_many(_UPDATE, rows)

    def _delete_rows(self, ids: Sequence[int]) -> None:
        if ids:
            self._tx.execute_many("DELETE FROM sendonce_items WHERE id = ?", zip(ids))

    def _tally(self, changes: Sequence[tuple[Item | None, Item | None]]) -> None:
        moves = [(*of, move) for of, move in tally_changes(changes).items() if move]
        self._tx.execute_many(_MOVE_TALLY, moves)


@cache
def scan_sql(index: Index, prefix_length: int, after_length: int, bounded: bool) -> str:
    names = INDEXES[index]
    rest = (*names[prefix_length:], "id")
    conditions = [f"{name} = ?" for name in names[:prefix_length]]
    if after_length:
        conditions.append(f"({', '.join(rest[:after_length])}) > ({', '.join('?' * after_length)})")
    if bounded:
        conditions.append(f"{rest[0]} <= ?")
    conditions.append(f"{names[-1]} IS NOT NULL")  # Lets the planner use a partial index.
    return (
        f"SELECT id, record FROM sendonce_items WHERE {' AND '.join(conditions)}"
        f" ORDER BY {', '.join(rest)} NULLS FIRST LIMIT ?"
    )
