"""Room on the disk: how much is left, and giving it back."""

import os
from contextlib import suppress

import apsw

from sendonce.db.base import Transaction
from sendonce.db.sqlite.connection import STORAGE_FAULTS, empty_log
from sendonce.db.sqlite.files import OpenFiles

# With more room than this, a rough answer will do.
PLENTY_BYTES = 1 << 30
# Writers wait for a step of shrinking, and the log has to hold it.
STEP_BYTES = 2 << 20
# Emptying the log needs a moment without readers, and holds up writers while it waits for that.
READERS_WAIT_SECONDS = 0.05
_FEW_PAGES = 16
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24


def log_bytes(path: str) -> int:
    """Without a `stat`, which would make the next commit's sync slower on Linux."""
    try:
        log = os.open(f"{path}-wal", os.O_RDONLY)
    except FileNotFoundError:
        return 0
    try:
        return os.lseek(log, 0, os.SEEK_END)
    finally:
        os.close(log)


def is_worth_shrinking(tx: Transaction, has_begun: bool) -> bool:
    """New rows reuse free pages, so a queue that fills and drains a little is left alone."""
    [(free,)] = tx.execute("PRAGMA freelist_count")
    if free <= _FEW_PAGES:
        return False
    [(pages,), (vacuum_mode,)] = tx.execute("PRAGMA page_count; PRAGMA auto_vacuum")
    return vacuum_mode != 0 and (has_begun or free > pages / 5)


def drop_free_pages(tx: Transaction, most_bytes: int) -> None:
    [(page_bytes,)] = tx.execute("PRAGMA page_size")
    tx.execute(f"PRAGMA incremental_vacuum({max(_FEW_PAGES, most_bytes // page_bytes)})")


def sizes(tx: Transaction) -> tuple[int, int]:
    """The bytes of the database as `tx` sees it, and those of its pages that are in use."""
    [(page_bytes,), (pages,), (free,)] = tx.execute(
        "PRAGMA page_size; PRAGMA page_count; PRAGMA freelist_count"
    )
    return pages * page_bytes, (pages - free) * page_bytes


def cached_bytes(connection: apsw.Connection) -> int:
    """At most so much of an open transaction has not been written to the log yet."""
    return connection.status(apsw.SQLITE_DBSTATUS_CACHE_USED)[0]


def release_log(files: OpenFiles) -> None:
    """After a write has found the disk full, give back the room that the log took for it."""
    if not files.are_in_place() or empty_log(files.writer, READERS_WAIT_SECONDS):
        return
    # The checkpoint may need the very room that rolled back pages fill at the end of the log.
    # SQLite would only write over those, so they can be cut off while we hold the write lock.
    writer = files.writer
    with suppress(*STORAGE_FAULTS):
        version = writer.pragma("data_version")
        [(_, frames, _)] = writer.execute("PRAGMA wal_checkpoint(NOOP)")
        size = _LOG_HEADER_BYTES + frames * (_FRAME_HEADER_BYTES + writer.pragma("page_size"))
        try:
            writer.execute("BEGIN IMMEDIATE")
            is_current = frames >= 0 and writer.pragma("data_version") == version
            if is_current and size < log_bytes(files.path):
                os.truncate(f"{files.path}-wal", size)
        finally:
            if writer.in_transaction:
                writer.execute("ROLLBACK")
    empty_log(writer, READERS_WAIT_SECONDS)
