"""The outbox's queries where PostgreSQL must differ: a round trip for each row would be slow."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import msgspec

from sendonce.db import Transaction
from sendonce.errors import MisuseError, StoreError
from sendonce.rules.item import Item, Outage
from sendonce.stores.indexes import INDEXES, Columns, Index
from sendonce.stores.interface import Change, Position, tally_changes
from sendonce.stores.sql_view import CHANGING, FILING_STEP, SqlView, encode, scan_sql

_TYPES = {
    **dict.fromkeys(Columns._fields, "float8"),
    **dict.fromkeys(("key", "owner", "lane", "destination", "state", "record"), "text"),
    **dict.fromkeys(("id", "place", "items"), "int8"),
}
_RECORD = "decode(given.record, 'base64')"


def _given(*names: str) -> str:
    """A table made of one array for each column."""
    arrays = ", ".join(f"?::text::{_TYPES[name]}[]" for name in names)
    return f"unnest({arrays}) WITH ORDINALITY AS given ({', '.join(names)}, nth)"


def _arrays(rows: Iterable[Sequence[Any]]) -> list[str]:
    """Each column as an array's text. Drivers build arrays item by item, several times slower."""
    return [
        # JSON quotes as arrays do, but for control characters, which no name may hold.
        f"{{{msgspec.json.encode(column)[1:-1].decode()}}}"
        if isinstance(column[0], str | bytes)
        else f"{{{', '.join(map(str, column)).replace('None', 'NULL')}}}"
        for column in zip(*rows, strict=True)
    ]


_COLUMNS = ", ".join(Columns._fields)
_GET = f"SELECT id, record FROM {_given('id')} JOIN sendonce_items USING (id)"
_INSERT = f"""
    INSERT INTO sendonce_items ({_COLUMNS}, record)
    SELECT {_COLUMNS}, {_RECORD} FROM {_given(*Columns._fields, "record")} ORDER BY nth
"""
_UPDATE = f"""
    UPDATE sendonce_items
    SET {", ".join(f"{name} = given.{name}" for name in CHANGING)}, record = {_RECORD}
    FROM {_given(*CHANGING, "record", "id")} WHERE sendonce_items.id = given.id
"""
_APPEND = f"""
    INSERT INTO sendonce_arrivals (owner, key, record)
    SELECT owner, key, {_RECORD} FROM {_given("owner", "key", "record")} ORDER BY nth
"""
_FINISH = f"""
    WITH tallied AS (
        INSERT INTO sendonce_tallies
        SELECT owner, state, items FROM {_given("owner", "state", "items")}
        ON CONFLICT (owner, state) DO UPDATE SET items = sendonce_tallies.items + excluded.items
    )
    UPDATE sendonce_revision SET updates = updates + 1 WHERE id = 1
    RETURNING pg_current_xact_id()::text
"""
_TAKE_ARRIVALS = f"""
    DELETE FROM sendonce_arrivals
    WHERE id = ANY (ARRAY(SELECT id FROM sendonce_arrivals ORDER BY id LIMIT {FILING_STEP}))
    RETURNING id, record
"""


class GuardTakenError(StoreError):
    """A caller's open transaction holds this lock. Wait for it without the store's own."""


class PostgresView(SqlView):
    """For one who holds the store's lock, or only reads."""

    def __init__(self, tx: Transaction, now: float, may_have_outages: bool = True) -> None:
        super().__init__(tx)
        self._may_have_outages = may_have_outages
        self._now = now
        self._moves: Counter[tuple[str, str]] = Counter()
        self.has_written = False

    def now(self) -> float:
        return self._now

    def get(self, ids: Sequence[int]) -> list[Item]:
        return self._items(_GET, [_arrays(zip(ids))]) if ids else []

    def scan(
        self,
        index: Index,
        prefixes: Sequence[Position],
        limit: int,
        after: Position = (),
        up_to: float | None = None,
    ) -> list[Item]:
        if len(prefixes) < 2 or not prefixes[0]:
            return super().scan(index, prefixes, limit, after, up_to)
        sql = _scan_each_sql(index, len(prefixes[0]), len(after), up_to is not None)
        bounds = (*after, limit) if up_to is None else (*after, up_to, limit)
        return self._items(sql, [(*_arrays(prefixes), *bounds)])

    def guard(self, owner: str, key: str | None = None) -> list[Item]:
        self._hold(f"outbox add {key or ''} {owner}")
        sql = "SELECT id, record FROM sendonce_arrivals WHERE owner = ?"
        if key is None:
            return self._items(f"{sql} ORDER BY id", [(owner,)])
        return self._items(f"{sql} AND key = ?", [(owner, key)])

    def tallies(self, owner: str | None = None) -> dict[tuple[str, str], int]:
        if self._moves:
            self.finish()
        return super().tallies(owner)

    def finish(self) -> str:
        """Move the revision, and the tallies, which are put off because a round's moves mostly
        cancel out. Returns the transaction's id."""
        moves = [(*of, move) for of, move in self._moves.items() if move]
        self._moves.clear()
        return str(self._tx.execute(_FINISH, _arrays(moves) or ["{}"] * 3)[0][0])

    def outages(self) -> dict[str, Outage]:
        return super().outages() if self._may_have_outages else {}

    def put_part(self, name: str, number: int, data: bytes) -> None:
        self.has_written = True
        super().put_part(name, number, data)

    def put_outage(self, destination: str, outage: Outage | None) -> None:
        self.has_written = self._may_have_outages = True
        super().put_outage(destination, outage)

    def append(self, items: Sequence[Item]) -> None:
        if items:
            rows = ((item.owner or "", item.key, encode(item)) for item in items)
            self._tx.execute(_APPEND, _arrays(rows))

    def file_arrivals(self) -> None:
        """An arrival takes its place when it is first seen: ids may commit in any order."""
        while arrivals := self._items(_TAKE_ARRIVALS, [()]):
            self.has_written = True
            # One is there twice if it was stored again after a commit of unknown result.
            new = {(item.key, item.owner or ""): item for item in sorted(arrivals, key=_id_of)}
            for item in self.scan("key", list(new), 1):
                del new[item.key, item.owner or ""]
            self.add(list(new.values()))
            if len(arrivals) < FILING_STEP:  # Or a steady stream would never let us finish.
                return

    def _hold(self, name: str) -> None:
        if not self._tx.lock(name, wait=0):
            raise GuardTakenError(name)

    def _insert_rows(self, rows: Sequence[Position]) -> None:
        if rows:
            self._tx.execute(_INSERT, _arrays(rows))

    def _update_rows(self, rows: Sequence[Position]) -> None:
        if rows:
            self._tx.execute(_UPDATE, _arrays(rows))

    def _delete_rows(self, ids: Sequence[int]) -> None:
        if ids:
            sql = "DELETE FROM sendonce_items WHERE id = ANY (?::text::int8[])"
            self._tx.execute(sql, _arrays(zip(ids)))

    def _tally(self, changes: Sequence[tuple[Item | None, Item | None]]) -> None:
        self.has_written |= bool(changes)
        self._moves.update(tally_changes(changes))


class CallersView(PostgresView):
    """In a caller's transaction. It adds arrivals alone, so it needs no lock that a sender does."""

    def __init__(self, tx: Transaction, now: float, isolation: str) -> None:
        super().__init__(tx, now)
        self._isolation = isolation

    def add(self, items: Sequence[Item]) -> list[Item]:
        self.append(items)
        return list(items)

    def insert(self, items: Sequence[Item]) -> None:
        self.append(items)

    def put(self, changes: Sequence[Change]) -> None:
        raise MisuseError("In a caller's transaction, items can only be added.")

    def _hold(self, name: str) -> None:
        if self._isolation != "read committed":
            raise MisuseError(
                f"key= and decide= must see the queue as it is now, and a {self._isolation} "
                "transaction cannot. Leave them out, or use READ COMMITTED."
            )
        self._tx.lock(name)


def _id_of(item: Item) -> int:
    return item.id


@cache
def _scan_each_sql(index: Index, prefix_length: int, after_length: int, bounded: bool) -> str:
    names = INDEXES[index][:prefix_length]
    one = scan_sql(index, prefix_length, after_length, bounded)
    for name in names:
        one = one.replace("?", f"given.{name}", 1)
    # With LIMIT inside, this can only be a nested loop, which keeps the order of both sides.
    return f"SELECT found.* FROM {_given(*names)}, LATERAL ({one}) AS found"
