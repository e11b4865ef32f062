"""One connection to an SQLite file: its settings, its errors and its transactions."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import apsw

from sendonce.db.interface import Database, Row, Transaction
from sendonce.db.migrations import FORMATS_TABLE
from sendonce.errors import DiskFullError, StoreError, StoreFormatError, file_error

# `temp_store` keeps a savepoint's journal, which no crash recovery needs, off the disk.
_SETTINGS = """
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA foreign_keys = ON;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA wal_autocheckpoint = 2000;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -8192;
"""
# A commit writes whole pages, and most of ours change one row of each.
_NEW_FILE = "PRAGMA page_size = 2048; PRAGMA auto_vacuum = INCREMENTAL"
_BUSY_PAUSE = 0.001
_DAMAGE = (apsw.NotADBError, apsw.CorruptError)
STORAGE_FAULTS = (*_DAMAGE, apsw.FullError, apsw.IOError, apsw.ReadOnlyError, apsw.CantOpenError)
_EXPLAINED = (*STORAGE_FAULTS, apsw.CursorClosedError, apsw.ConnectionClosedError)


def explain(error: Exception, path: str, errno: int = 0) -> StoreError:
    """One of `STORAGE_FAULTS` as an error of ours. SQLite's "disk I/O error" needs the `errno`."""
    if isinstance(error, apsw.FullError):
        return DiskFullError(f"The disk that holds {path} is full. Nothing was changed.")
    if isinstance(error, apsw.NotADBError):
        return StoreFormatError(f"{path} is not a sendonce store: it is not an SQLite file.")
    if isinstance(error, apsw.CorruptError):
        return StoreFormatError(f"{path} is damaged ({error}). Restore it from a backup.")
    if isinstance(error, apsw.IOError) and errno:
        return file_error(path, OSError(errno, os.strerror(errno)))
    return StoreError(f"Cannot use {path}: {error}.")


def open_connection(path: str, *, ours_only: bool) -> apsw.Connection:
    _ensure_file(path)
    try:
        connection = apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=256)
    except STORAGE_FAULTS as error:
        raise explain(error, path) from error
    try:
        connection.set_busy_handler(_keep_waiting)
        # Otherwise a statement is planned again for each new value of its parameters.
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
        _prepare(connection, path, ours_only)
    except BaseException as error:
        errno = connection.system_errno
        connection.close()
        if isinstance(error, STORAGE_FAULTS):
            raise explain(error, path, errno) from error
        raise
    return connection


def _ensure_file(path: str) -> None:
    try:
        # Only a new file is opened: closing a descriptor drops the process's locks on that file.
        if not os.path.isfile(path):
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        elif os.path.getsize(path) == 1:  # SQLite would take it for empty, and write over it.
            raise explain(apsw.NotADBError(), path)
    except OSError as error:
        raise file_error(path, error) from error


def sync_log(connection: apsw.Connection) -> None:
    """A killed process may have written a commit and not synced it. SQLite recovers such a commit,
    and does not sync it either, so we could confirm a write that a power cut would then undo.
    """
    # A checkpoint syncs the log before it writes, so it has done its job even on a full disk.
    with suppress(*STORAGE_FAULTS):
        while connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()[0][0]:
            _keep_waiting()  # Another connection's is under way.


def _keep_waiting(_tries: int = 0) -> bool:
    """No backoff: a writer that polls rarely would starve beside a busy one."""
    time.sleep(_BUSY_PAUSE)
    return True


def _prepare(connection: apsw.Connection, path: str, ours_only: bool) -> None:
    tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_schema")]
    if ours_only and tables and FORMATS_TABLE not in tables:
        raise StoreFormatError(
            f"{path} is not a sendonce store: it is another program's database. "
            "To share it on purpose, pass sendonce.db.connect(path)."
        )
    connection.execute(_SETTINGS).fetchall()
    while connection.pragma("journal_mode") != "wal":
        try:
            connection.execute(_NEW_FILE).fetchall()
            if connection.pragma("journal_mode", "wal") != "wal":
                raise StoreError(f"Cannot use {path}: its file system has no write-ahead log.")
        except apsw.BusyError:  # SQLite skips the busy handler when two upgrade their locks.
            _keep_waiting()


class SqliteTransaction(Transaction):
    database: Database

    def __init__(self, database: Database, cursor: apsw.Cursor) -> None:
        """The transaction refuses further use once its owner has closed `cursor`."""
        self.database = database
        self.connection = cursor.connection
        self.callbacks: list[Callable[[], object]] = []
        self._cursor = cursor

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except _EXPLAINED as error:
            raise self._explain(error) from error

    def execute_many(self, sql: str, parameters: Iterable[Sequence[Any]]) -> list[Row]:
        try:
            return self._cursor.executemany(sql, parameters).fetchall()
        except _EXPLAINED as error:
            raise self._explain(error) from error

    def lock(self, name: str, wait: float | None = None) -> bool:
        return True  # A writer holds the whole file.

    def savepoint(self) -> "_Savepoint":
        return _Savepoint(self)

    def on_commit(self, callback: Callable[[], object]) -> None:
        self.callbacks.append(callback)

    def now(self) -> float:
        return time.time()

    def _explain(self, error: Exception) -> StoreError:
        if isinstance(error, STORAGE_FAULTS):
            return explain(error, self.database.name, self.connection.system_errno)
        return StoreError(
            "This transaction has ended. Use it only inside the function that got it."
        )


class _Savepoint:
    def __init__(self, tx: SqliteTransaction) -> None:
        self._tx = tx
        self._callbacks_before = len(tx.callbacks)

    def __enter__(self) -> None:
        self._tx.execute("SAVEPOINT sendonce")

    def __exit__(self, raised: object, *_: object) -> None:
        if raised is None:
            self._tx.execute("RELEASE sendonce")
            return
        del self._tx.callbacks[self._callbacks_before :]
        if self._tx.connection.in_transaction:  # A full disk may have ended it already.
            self._tx.execute("ROLLBACK TO sendonce; RELEASE sendonce")
