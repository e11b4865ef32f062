"""An SQLite file, with one connection for writing and one for reading."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import apsw

from sendonce.db import sqlite_fork
from sendonce.db.interface import Database, Failure, Transaction
from sendonce.db.sqlite_connection import SqliteTransaction, open_connection, sync_log
from sendonce.db.sqlite_writer import Writer
from sendonce.errors import InvalidInputError

T = TypeVar("T")


class SqliteDatabase(Database):
    engine = "sqlite"

    def __init__(self, path: str, *, ours_only: bool = False) -> None:
        if "\0" in path:
            raise InvalidInputError("A database's path cannot hold a NUL character.")
        self.name = os.path.realpath(os.path.expanduser(path))
        self._writer: apsw.Connection | None = None
        self._reader: apsw.Connection | None = None
        self._reopenings = 0
        self._writes = Writer(self, lambda: self._writer or self._open_writer())
        self._read_lock = threading.RLock()
        with sqlite_fork.opening:
            self._reader = self._open_reader(ours_only)
            sqlite_fork.databases.add(self)

    def locks(self) -> "list[threading.RLock]":
        """Whoever holds these, in this order, has the connections to itself."""
        return [self._writes.lock, self._read_lock]

    def forget_other_threads(self) -> None:
        self._writes.forget_other_threads()
        self._read_lock = threading.RLock()

    def transact_each(self, fns: Sequence[Callable[[Transaction], T]]) -> list[T | Failure]:
        return self._writes.run(fns)

    def read(self, fn: Callable[[Transaction], T]) -> T:
        # apsw begins and ends this transaction in C, where no signal handler can interrupt it.
        # A read inside a read gets a savepoint, and so shares the snapshot.
        with self._read_lock, self._reader or self._open_reader() as connection:
            cursor = connection.cursor()
            try:
                return fn(SqliteTransaction(self, cursor))
            finally:
                cursor.close(True)

    def enclosing_transaction(self) -> Transaction | None:
        return self._writes.enclosing_transaction()

    def revision(self) -> int:
        # A new connection counts from the start again.
        return self.read(
            lambda tx: int(tx.execute("PRAGMA data_version")[0][0]) + (self._reopenings << 32)
        )

    def shrink(self) -> None:
        self.transact(lambda tx: tx.execute("PRAGMA incremental_vacuum"))
        with self._writes.lock:
            self._writes.end_group()
            tx = SqliteTransaction(self, (self._writer or self._open_writer()).cursor())
            tx.execute("PRAGMA wal_checkpoint(PASSIVE)")  # The file is cut short only now.

    def close(self) -> None:
        with self._writes.lock, self._read_lock:
            self._writes.end_group()
            # The last to close tidies the log away, and the reader may not write.
            for connection in (self._reader, self._writer):
                if connection is not None:
                    connection.close()
            self._reader = self._writer = None

    def _open(self, ours_only: bool = False) -> apsw.Connection:
        connection = open_connection(self.name, ours_only=ours_only)
        if self._reader is None and self._writer is None:  # Otherwise nothing was recovered.
            sync_log(connection)
        return connection

    def _open_reader(self, ours_only: bool = False) -> apsw.Connection:
        reader = self._open(ours_only)
        reader.pragma("query_only", True)
        self._reopenings += 1
        self._reader = reader
        return reader

    def _open_writer(self) -> apsw.Connection:
        self._writer = self._open()
        return self._writer
