"""The store on PostgreSQL, for many senders on many machines.

An update holds one lock on the whole outbox, briefly: it settles and claims many items at once,
and no request is made under it. Adding needs no lock, since it only writes arrivals.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

from sendonce.db import CommitUnknownError, Database, Transaction, dialect, migrate
from sendonce.db.joined import join
from sendonce.db.postgres.database import PostgresDatabase
from sendonce.errors import MisuseError, StoreError
from sendonce.rules.item import Item
from sendonce.stores.interface import Store, View
from sendonce.stores.postgres_view import CallersView, GuardTakenError, PostgresView
from sendonce.stores.schema import POSTGRES_MIGRATIONS

T = TypeVar("T")

# A queue's statistics are always out of date. Each query has an index made for it: insist on it.
_PLANNING = """
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
    SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL jit = off
"""
_GUARD_WAIT_SECONDS = 30.0
_NOW = dialect.NOW["postgresql"]
_LAST_ARRIVAL = "(SELECT max(id) FROM sendonce_arrivals)"
_OPEN = f"{_NOW}, {_LAST_ARRIVAL}, (SELECT min(destination) FROM sendonce_outages)"
_IDENTITY = "current_database() || ' ' || to_regclass('sendonce_arrivals')::oid"


class _UndoError(Exception):
    """Leaves a savepoint with its writes undone."""


class PostgresStore(Store):
    """No sender is ever known to be gone: one that has lost its connection may still be sending."""

    is_remote = True

    def __init__(self, database: Database) -> None:
        self.database = cast(PostgresDatabase, database)
        migrate(self.database, "outbox", POSTGRES_MIGRATIONS)
        self._identity = self.database.read(lambda tx: tx.execute(f"SELECT {_IDENTITY}"))[0][0]
        self._lock = f"SELECT pg_advisory_xact_lock({dialect.lock_number(self._identity)})"

    def update(self, fn: Callable[[View], T]) -> T:
        guards: set[str] = set()
        while True:
            try:
                return self.database.transact(partial(self._locked, fn, guards))
            except GuardTakenError as taken:
                guards.add(taken.args[0])

    def append(self, items: Sequence[Item]) -> None:
        def write(tx: Transaction) -> None:
            PostgresView(tx, 0.0).append(items)

        try:
            self.database.transact(write)
        except CommitUnknownError as unknown:
            try:
                self.database.transact(write)  # Harmless: filing drops a second copy.
            except StoreError:
                raise unknown from None

    def update_within(
        self, transaction: object, fn: Callable[[View], T], committed: Callable[[T], object]
    ) -> T:
        """After another library's commit, `committed` is not called. Senders find it by polling."""
        tx = join(transaction)
        identity = None
        if tx.engine == "postgresql":
            about = f"{_NOW}, {_IDENTITY}, current_setting('transaction_isolation')"
            [(now, identity, isolation)] = tx.execute(about)
        if identity != self._identity:
            raise MisuseError(f"using= takes a transaction on {self.database.name}.")
        with tx.savepoint():
            result = fn(CallersView(tx, now, isolation))
        if tx is transaction:
            tx.on_commit(lambda: committed(result))
        return result

    def read(self, fn: Callable[[View], T]) -> T:
        def if_all_filed(tx: Transaction) -> list[T]:
            view, has_arrivals = _open(tx)
            return [] if has_arrivals else [fn(view)]

        if enclosing := self.database.enclosing_transaction():
            return self._peek(fn, enclosing)
        results = self.database.read(if_all_filed)
        return results[0] if results else self.update(fn)

    def revision(self) -> int:
        return self.database.number(
            f"SELECT updates * 1e19 + coalesce({_LAST_ARRIVAL}, 0) FROM sendonce_revision"
        )

    def close(self) -> None:
        self.database.close()

    def _locked(self, fn: Callable[[View], T], guards: set[str], tx: Transaction) -> T:
        for name in sorted(guards):
            if not tx.lock(name, _GUARD_WAIT_SECONDS):
                raise StoreError(
                    "Another transaction, still open, has added with this key or with decide=. "
                    "Nothing was stored."
                )
        tx.submit(self._lock)
        view, has_arrivals = _open(tx)
        if has_arrivals:
            view.file_arrivals()
        result = fn(view)
        if view.has_written:
            view.finish()
        return result

    def _peek(self, fn: Callable[[View], T], tx: Transaction) -> T:
        """Read inside a caller's transaction. Undoing the savepoint frees the lock at once."""
        results: list[T] = []
        with suppress(_UndoError), tx.savepoint():
            results.append(self._locked(fn, set(), tx))
            raise _UndoError
        return results[0]


def _open(tx: Any) -> tuple[PostgresView, bool]:
    """A view, and whether there are arrivals."""
    for setting in _PLANNING.split(";"):
        tx.submit(setting)
    [(now, last_arrival, an_outage)] = tx.execute(_OPEN)
    return PostgresView(tx, now, an_outage is not None), last_arrival is not None
