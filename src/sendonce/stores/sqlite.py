"""The store on SQLite.

Each index that a commit touches is another page to sync. So a plain add writes one bare row, an
arrival, and whatever next looks at the store first files all the arrivals in the indexes at once.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeVar

from sendonce.db import Database, Transaction, migrate
from sendonce.errors import MisuseError, StoreError
from sendonce.rules.item import Item
from sendonce.stores import presence
from sendonce.stores.interface import Store, View
from sendonce.stores.schema import MIGRATIONS
from sendonce.stores.sql_view import SqlView

T = TypeVar("T")

# A writer files its own arrivals after this many, so that no reader is left with much to do.
_MOST_UNFILED = 256


class SqliteStore(Store):
    def __init__(self, database: Database) -> None:
        self.database = database
        self._senders_folder = f"{self.database.name}-senders"
        self._unfiled = 0
        migrate(self.database, "outbox", MIGRATIONS)

    def update(self, fn: Callable[[View], T]) -> T:
        self._unfiled = 0
        return self.database.transact(partial(_after_filing, fn))

    def append(self, items: Sequence[Item]) -> None:
        self._unfiled += len(items)
        if self._unfiled > _MOST_UNFILED:
            super().append(items)
        else:
            self.database.transact(lambda tx: SqlView(tx).append(items))

    def update_within(
        self, transaction: object, fn: Callable[[View], T], committed: Callable[[T], object]
    ) -> T:
        name = self.database.name
        if not isinstance(transaction, Transaction) or not _is_on(transaction, name):
            raise MisuseError(
                f"using= takes a sendonce.db transaction on {name}. "
                "To join psycopg, SQLAlchemy or Django, keep the outbox in PostgreSQL."
            )
        with transaction.savepoint():
            result = _after_filing(fn, transaction)
        transaction.on_commit(lambda: committed(result))
        return result

    def read(self, fn: Callable[[View], T]) -> T:
        if enclosing := self.database.enclosing_transaction():
            return _after_filing(fn, enclosing)
        results: list[T] = self.database.read(
            lambda tx: [] if SqlView(tx).has_arrivals() else [fn(SqlView(tx))]
        )
        if not results:
            try:
                self.update(lambda view: results.append(fn(view)))
            except StoreError:
                # On a full disk the filing cannot be kept, yet what was read is true.
                if not results:
                    raise
        return results[-1]

    def revision(self) -> int:
        return self.database.revision()

    def presence(self, sender: str) -> AbstractContextManager[None]:
        return presence.held(self._senders_folder, sender)

    def is_gone(self, sender: str) -> bool:
        return presence.is_gone(self._senders_folder, sender)

    def shrink(self) -> None:
        while self.database.shrink():
            pass

    def close(self) -> None:
        self.database.close()


def _after_filing(fn: Callable[[View], T], tx: Transaction) -> T:
    view = SqlView(tx)
    view.file_arrivals()
    return fn(view)


def _is_on(tx: Transaction, path: str) -> bool:
    return tx.database is not None and tx.database.name == path
