"""A database in an SQLite file."""

import os
import shutil
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from sendonce.db.base import Database, Failure, Transaction, unwrap
from sendonce.db.sqlite import fork, space
from sendonce.db.sqlite.connection import create_if_missing, empty_log
from sendonce.db.sqlite.files import RESCUE_WAIT_SECONDS, OpenFiles
from sendonce.db.sqlite.transaction import SqliteTransaction
from sendonce.db.sqlite.writer import Writer
from sendonce.errors import InvalidInputError, StoreError

if TYPE_CHECKING:
    from sendonce.db.group_commit import GroupCommit

T = TypeVar("T")


class SqliteDatabase(Database):
    engine = "sqlite"

    def __init__(self, path: str, *, ours_only: bool = False) -> None:
        if "\0" in path:
            raise InvalidInputError("A database's path cannot hold a NUL character.")
        self.name = os.path.realpath(os.path.expanduser(path))
        self._writer = Writer(self, self._files_for_writing)
        self._read_lock = threading.RLock()
        self._reopenings = 0
        self._is_shrinking = False
        with fork.opening:
            create_if_missing(self.name)  # Only now: later, an empty file would hide a loss.
            self._files: OpenFiles | None = OpenFiles(self.name, ours_only=ours_only)
            fork.databases.add(self)

    def transact(self, fn: Callable[[Transaction], T]) -> T:
        return unwrap(self._writer.run([fn])[0])

    def transact_each(self, fns: Sequence[Callable[[Transaction], T]]) -> list[T | Failure]:
        return self._writer.run(fns)

    def transact_large(self, fn: Callable[[Transaction], T]) -> T:
        self._writer.refuse_nesting()
        with self._writer.lock:
            self._writer.end_group()
            connection = self._files_for_writing().writer
            try:
                connection.pragma("temp_store", "FILE")
                return unwrap(self._writer.run([fn], alone=True)[0])
            finally:
                connection.pragma("temp_store", "MEMORY")

    async def transact_async(self, fn: Callable[[Transaction], T]) -> T:
        context = copy_context()
        result: T = await self._group_commit.call(lambda tx: context.run(fn, tx))
        return result

    def read(self, fn: Callable[[Transaction], T]) -> T:
        with self._read_lock:
            connection = self._open_files().reader
            # apsw begins and ends this transaction in C, where no signal handler can interrupt.
            # A read inside a read gets a savepoint, and so shares the snapshot.
            with connection:
                cursor = connection.cursor()
                try:
                    result = fn(SqliteTransaction(self, cursor))
                finally:
                    cursor.close(True)
            return result

    def enclosing_transaction(self) -> Transaction | None:
        return self._writer.enclosing_transaction()

    def revision(self) -> int:
        # A new connection counts from the start again.
        return self.read(
            lambda tx: int(tx.execute("PRAGMA data_version")[0][0]) + (self._reopenings << 32)
        )

    def shrink(self) -> bool:
        def is_worth_it(tx: Transaction) -> bool:
            return space.is_worth_shrinking(tx, self._is_shrinking)

        if not self._is_shrinking and not self.read(is_worth_it):
            if self.free_bytes() < 2 * space.log_bytes(self.name):
                self._writer.refuse_nesting()
                self._empty_log()
            return False
        self._writer.refuse_nesting()
        self._is_shrinking = True
        # While a long read keeps the log from being emptied, each step would only add to it.
        if not self._empty_log():
            return False
        most_bytes = min(space.STEP_BYTES, int(self.free_bytes()) // 4)
        self.transact(partial(space.drop_free_pages, most_bytes=most_bytes))
        if not self._empty_log():  # This is what makes the file shorter.
            return False
        self._is_shrinking = self.read(is_worth_it)
        return self._is_shrinking

    def limit_log(self, most_bytes: float) -> None:
        if space.log_bytes(self.name) > most_bytes:
            self._empty_log()

    def free_bytes(self) -> float:
        try:
            free = shutil.disk_usage(os.path.dirname(self.name)).free
            # A checkpoint cannot add more to the file than the log holds.
            at_least = free - space.log_bytes(self.name)
            if at_least > space.PLENTY_BYTES:
                return at_least
            file_bytes = os.path.getsize(self.name)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return space.PLENTY_BYTES  # The next write will name the fault.
        size, used = self.read(space.sizes)
        if isinstance(tx := self.enclosing_transaction(), SqliteTransaction):
            size, now_used = space.sizes(tx)
            free -= min(max(0, now_used - used), space.cached_bytes(tx.connection))
        return free - max(0, size - file_bytes)

    def close(self) -> None:
        with self._writer.lock:
            self._writer.end_group()
            with self._read_lock:
                files, self._files = self._files, None
                if files:
                    files.close()

    def locks(self) -> "list[threading.RLock]":
        """Whoever holds these, in this order, has the connections to itself."""
        return [self._writer.lock, self._read_lock]

    def forget_other_threads(self) -> None:
        """For the child of a fork."""
        self._writer.forget_other_threads()
        self._read_lock = threading.RLock()

    def _open_files(self) -> OpenFiles:
        with self._read_lock:
            if self._files is None:
                self._reopenings += 1
                self._files = OpenFiles(self.name)
            return self._files

    def _files_for_writing(self) -> OpenFiles:
        """Called between transactions, with the writer's lock held."""
        files = self._files or self._open_files()
        if files.are_in_place():
            return files
        files.rescue()
        # Only the log or its index is gone, and new connections will make another. The wait is
        # limited, since a read that is in progress may itself be waiting to write.
        if self._read_lock.acquire(timeout=RESCUE_WAIT_SECONDS):
            try:
                if not files.reader.in_transaction:
                    self.close()
                    return self._open_files()
            finally:
                self._read_lock.release()
        raise StoreError(f"The log of {self.name} was deleted or replaced during a read.")

    def _empty_log(self) -> bool:
        with self._writer.lock:
            self._writer.end_group()
            return empty_log(self._files_for_writing().writer, space.READERS_WAIT_SECONDS)

    @cached_property
    def _group_commit(self) -> "GroupCommit":
        from sendonce.db.group_commit import GroupCommit  # Loads asyncio.

        return GroupCommit(self.transact_each)
