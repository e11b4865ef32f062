"""SQLite with shared commits: whichever caller finds the file free commits for all who wait."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import apsw

from sendonce.db import sqlite_fork
from sendonce.db.callbacks import run_callbacks
from sendonce.db.interface import Database, Failure, Transaction
from sendonce.db.sqlite_connection import SqliteTransaction, open_connection, sync_log
from sendonce.errors import InvalidInputError, MisuseError, StoreError

T = TypeVar("T")

# The writes in progress, by thread and path.
_writing: dict[tuple[int, str], SqliteTransaction] = {}
_PENDING: Any = object()
_ENDED_FROM_INSIDE = "The transaction was ended from inside. Nothing was stored."


class _Job:
    __slots__ = ("callbacks", "fn", "result")

    def __init__(self, fn: Callable[[Transaction], Any]) -> None:
        self.fn = fn
        self.result = _PENDING
        self.callbacks: Sequence[Callable[[], object]] = ()


class _Caller:
    __slots__ = ("gate", "jobs")

    def __init__(self, jobs: list[_Job]) -> None:
        self.jobs = jobs
        self.gate = threading.Lock()
        self.gate.acquire()


class SqliteDatabase(Database):
    engine = "sqlite"

    def __init__(self, path: str, *, ours_only: bool = False) -> None:
        if "\0" in path:
            raise InvalidInputError("A database's path cannot hold a NUL character.")
        self.name = os.path.realpath(os.path.expanduser(path))
        self._writer: apsw.Connection | None = None
        self._reader: apsw.Connection | None = None
        self._reopenings = 0
        # While this is not empty, SQLite turns a commit into a rollback. So a function that
        # says COMMIT itself cannot store an effect apart from its key.
        self._commit_ban = [True]
        self._rollbacks: list[bool] = []  # Gives away a function that said ROLLBACK and BEGIN.
        self.forget_other_threads()
        with sqlite_fork.opening:
            self._reader = self._open_reader(ours_only)
            sqlite_fork.databases.add(self)

    def locks(self) -> "list[threading.RLock]":
        """Whoever holds these, in this order, has the connections to itself."""
        return [self._write_lock, self._read_lock]

    def forget_other_threads(self) -> None:
        self._write_lock = threading.RLock()
        self._read_lock = threading.RLock()
        self._line_lock = threading.Lock()
        self._line: deque[_Caller] = deque()

    def transact_each(self, fns: Sequence[Callable[[Transaction], T]]) -> list[T | Failure]:
        """Callers stand in a line. The first commits for all, and each wakes the one behind it.

        Waking them one by one costs far fewer thread switches than waking them all at once.
        """
        if self.enclosing_transaction():
            raise MisuseError(
                f"This code already runs in a transaction on {self.name}, and a second one "
                "would wait for it for ever. Use that one: for an outbox, add(..., using=tx)."
            )
        me = _Caller(list(map(_Job, fns)))
        try:
            with self._line_lock:
                self._line.append(me)
                must_wait = len(self._line) > 1
            if must_wait:
                me.gate.acquire()
            if me.jobs and me.jobs[-1].result is _PENDING:
                with self._write_lock:
                    jobs = [job for caller in list(self._line) for job in caller.jobs]
                    self._commit_or_split([job for job in jobs if job.result is _PENDING])
        finally:  # Also after Ctrl-C: our jobs are dropped, and the others' go on.
            self._leave_line(me)
        for job in me.jobs:
            if job.callbacks:
                run_callbacks(job.callbacks)
        return [job.result for job in me.jobs]

    def _leave_line(self, me: _Caller) -> None:
        with self._line_lock:
            if me in self._line:
                was_first = self._line[0] is me
                self._line.remove(me)
                if was_first and self._line:
                    self._line[0].gate.release()

    def _commit_or_split(self, jobs: list[_Job]) -> None:
        try:
            self._commit(jobs)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result = Failure(error)
                return
            # The whole transaction is lost, perhaps for one job's fault. Each gets its own.
            for job in jobs:
                self._commit_or_split([job])

    def _commit(self, jobs: list[_Job]) -> None:
        tx = SqliteTransaction(self, self._writer or self._open_writer())
        results = None
        here = threading.get_ident(), self.name
        try:
            _writing[here] = tx
            self._rollbacks.clear()
            tx.execute("BEGIN IMMEDIATE")
            ran = [_run(tx, job, alone=len(jobs) == 1) for job in jobs]
            if self._rollbacks:
                raise StoreError(_ENDED_FROM_INSIDE)
            self._commit_ban.clear()
            results = ran
            tx.execute("COMMIT")
        except Exception:
            results = None
            raise
        finally:
            # Also reached by Ctrl-C, which cannot undo a COMMIT that has run.
            self._commit_ban[:] = [True]
            _writing.pop(here, None)
            if results is not None and not tx.connection.in_transaction:
                for job, (result, callbacks) in zip(jobs, results, strict=True):
                    job.callbacks, job.result = callbacks, result
            tx.end()

    def read(self, fn: Callable[[Transaction], T]) -> T:
        with self._read_lock:
            tx = SqliteTransaction(self, self._reader or self._open_reader())
            if tx.connection.in_transaction:  # A read inside a read shares its snapshot.
                return fn(tx)
            try:
                tx.execute("BEGIN")
                return fn(tx)
            finally:
                tx.end()

    def enclosing_transaction(self) -> Transaction | None:
        return _writing.get((threading.get_ident(), self.name))

    def revision(self) -> int:
        with self._read_lock:
            tx = SqliteTransaction(self, self._reader or self._open_reader())
            # A new connection counts from the start again.
            return int(tx.execute("PRAGMA data_version")[0][0]) + (self._reopenings << 32)

    def shrink(self) -> None:
        self.transact(lambda tx: tx.execute("PRAGMA incremental_vacuum"))
        with self._write_lock:
            tx = SqliteTransaction(self, self._writer or self._open_writer())
            tx.execute("PRAGMA wal_checkpoint(PASSIVE)")  # The file is cut short only now.

    def close(self) -> None:
        with self._write_lock, self._read_lock:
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
        writer = self._open()
        writer.set_commit_hook(self._commit_ban.__len__)  # type: ignore[arg-type]
        writer.set_rollback_hook(partial(self._rollbacks.append, True))
        self._writer = writer
        return writer


def _run(tx: SqliteTransaction, job: _Job, alone: bool) -> tuple[Any, list[Callable[[], object]]]:
    tx.callbacks = []
    try:
        if alone:
            result = job.fn(tx)
        else:
            with tx.savepoint():
                result = job.fn(tx)
    except Exception as error:
        if alone or not tx.connection.in_transaction:
            raise
        result = Failure(error)
    if not tx.connection.in_transaction:
        raise StoreError(_ENDED_FROM_INSIDE)
    return result, tx.callbacks
