"""One connection to an SQLite file: its settings and its errors."""

import os
import time

import apsw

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


def open_connection(path: str, ours_only: bool) -> apsw.Connection:
    try:
        connection = apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=256)
    except STORAGE_FAULTS as error:
        raise explain(error, path) from error
    try:
        connection.set_busy_handler(_keep_waiting)
        _prepare(connection, path, ours_only)
    except BaseException as error:
        errno = connection.system_errno
        connection.close()
        if isinstance(error, STORAGE_FAULTS):
            raise explain(error, path, errno) from error
        raise
    return connection


def configure(connection: apsw.Connection) -> None:
    # Otherwise a statement is planned again for each new value of its parameters.
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
    connection.execute(_SETTINGS).fetchall()


def create_if_missing(path: str) -> None:
    try:
        # Only a new file is opened: closing a descriptor drops the process's locks on that file.
        if not os.path.isfile(path):
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        elif os.path.getsize(path) == 1:  # SQLite would take it for empty, and write over it.
            raise explain(apsw.NotADBError(), path)
    except OSError as error:
        raise file_error(path, error) from error


def empty_log(connection: apsw.Connection, wait: float) -> bool:
    """Copy the write-ahead log into the file, and cut it to nothing.

    False if there is no room, or if other connections were in the way for `wait` seconds.
    """
    try:
        connection.set_busy_timeout(round(wait * 1000))
        connection.wal_checkpoint("main", apsw.SQLITE_CHECKPOINT_TRUNCATE)
    except (apsw.BusyError, *STORAGE_FAULTS):
        return False
    finally:
        connection.set_busy_handler(_keep_waiting)
    return True


def _keep_waiting(_tries: int = 0) -> bool:
    """No backoff: a writer that polls rarely would starve beside a busy one."""
    time.sleep(_BUSY_PAUSE)
    return True


def _prepare(connection: apsw.Connection, path: str, ours_only: bool) -> None:
    tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_schema")]
    if ours_only and tables and FORMATS_TABLE not in tables:
        raise StoreFormatError(
            f"{path} is not a sendonce store: it is another program's database. "
            "Give sendonce a file of its own."
        )
    configure(connection)
    while connection.pragma("journal_mode") != "wal":
        try:
            connection.execute(_NEW_FILE).fetchall()
            if connection.pragma("journal_mode", "wal") != "wal":
                raise StoreError(f"Cannot use {path}: its file system has no write-ahead log.")
        except apsw.BusyError:  # SQLite skips the busy handler when two upgrade their locks.
            _keep_waiting()
    connection.pragma("schema_version")  # A new file gets its log at the first read.
