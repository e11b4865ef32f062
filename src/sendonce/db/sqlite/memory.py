"""A database that lives in this process's memory, for tests."""

import threading
from collections.abc import Callable
from typing import TypeVar

import apsw

from sendonce.db.base import (
    ENDED_FROM_INSIDE,
    Database,
    Transaction,
    nesting_error,
    run_callbacks,
)
from sendonce.db.sqlite.connection import configure
from sendonce.db.sqlite.transaction import CommitGuard, SqliteTransaction
from sendonce.errors import StoreError

T = TypeVar("T")


class MemoryDatabase(Database):
    """One connection, used in turn. So a read inside a transaction sees its writes."""

    engine = "sqlite"
    name = ":memory:"

    def __init__(self) -> None:
        self._connection = apsw.Connection(self.name, statementcachesize=256)
        configure(self._connection)
        self._guard = CommitGuard(self._connection)
        self._lock = threading.RLock()
        self._running: dict[int, Transaction] = {}  # By thread.
        self._revision = 0

    def transact(self, fn: Callable[[Transaction], T]) -> T:
        connection, thread = self._connection, threading.get_ident()
        with self._lock:
            if self._running:
                raise nesting_error(self)
            changes_before = connection.total_changes()
            cursor = connection.cursor()
            tx = SqliteTransaction(self, cursor)
            try:
                self._running[thread] = tx
                self._guard.forbid_commit()
                tx.execute("BEGIN")
                result = fn(tx)
                if not self._guard.is_intact():
                    raise StoreError(ENDED_FROM_INSIDE)
                self._guard.allow_commit()
                tx.execute("COMMIT")
                self._revision += connection.total_changes() != changes_before
            finally:
                del self._running[thread]
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
                cursor.close(True)
                self._guard.forbid_commit()  # So that a read cannot write.
        run_callbacks(tx.callbacks)
        return result

    def read(self, fn: Callable[[Transaction], T]) -> T:
        with self._lock:
            cursor = self._connection.cursor()
            try:
                return fn(SqliteTransaction(self, cursor))
            finally:
                cursor.close(True)

    def enclosing_transaction(self) -> Transaction | None:
        return self._running.get(threading.get_ident())

    def revision(self) -> int:
        return self._revision

    def close(self) -> None:
        """The data is kept, as a file's would be."""
