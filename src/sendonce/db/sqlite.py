"""SQLite with shared commits: whichever caller finds the file free commits for all who wait."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import apsw

from sendonce.db.interface import Database, Failure, Transaction
from sendonce.db.sqlite_connection import SqliteTransaction, open_connection
from sendonce.errors import InvalidInputError, StoreError

T = TypeVar("T")

_databases: "weakref.WeakSet[SqliteDatabase]" = weakref.WeakSet()
_opening = threading.RLock()
# The writes in progress, by thread and path.
_writing: dict[tuple[int, str], SqliteTransaction] = {}
_PENDING: Any = object()


class _Job:
    __slots__ = ("callbacks", "fn", "result")

    def __init__(self, fn: Callable[[Transaction], Any]) -> None:
        self.fn = fn
        self.result = _PENDING
        self.callbacks: Sequence[Callable[[], object]] = ()


class SqliteDatabase(Database):
    engine = "sqlite"

    def __init__(self, path: str, *, ours_only: bool = False) -> None:
        self.name = os.path.realpath(os.path.expanduser(path))
        self._writer: apsw.Connection | None = None
        self._reader: apsw.Connection | None = None
        self._reopenings = 0
        # While this is not empty, SQLite turns a commit into a rollback. So a function that
        # says COMMIT itself cannot store an effect apart from its key.
        self._commit_ban = [True]
        self._make_locks()
        with _opening:
            self._reader = self._open_reader(ours_only)
            _databases.add(self)

    def _make_locks(self) -> None:
        self._write_lock = threading.RLock()
        self._read_lock = threading.RLock()
        self._turn = threading.Condition(threading.Lock())
        self._waiting: list[_Job] = []
        self._leader: int | None = None

    def transact_each(self, fns: Sequence[Callable[[Transaction], T]]) -> list[T | Failure]:
        me = threading.get_ident()
        if (me, self.name) in _writing:
            raise InvalidInputError(
                f"This code already runs in a transaction on {self.name}, and a second one "
                "would wait for it for ever. Use that one: for an outbox, add(..., using=tx)."
            )
        mine = [_Job(fn) for fn in fns]
        group: list[_Job] = []
        try:
            with self._turn:
                self._waiting += mine
                while self._leader is not None and _any_pending(mine):
                    self._turn.wait()
                if _any_pending(mine):
                    self._leader = me
                    group, self._waiting = self._waiting, []
            if group:
                with self._write_lock:
                    self._commit_or_split(group)
        finally:
            if self._leader == me or _any_pending(mine):
                self._step_back(me, mine, group)
        for job in mine:
            for callback in job.callbacks:
                callback()
        return [job.result for job in mine]

    def _step_back(self, me: int, mine: list[_Job], group: list[_Job]) -> None:
        """Let the next caller lead. After Ctrl-C our jobs are dropped, and the others' wait on."""
        with self._turn:
            if _any_pending(mine) or _any_pending(group):
                left = [job for job in group + self._waiting if job.result is _PENDING]
                self._waiting = [job for job in left if job not in mine]
            if self._leader == me:
                self._leader = None
            self._turn.notify_all()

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
            tx.execute("BEGIN IMMEDIATE")
            ran = [_run(tx, job, alone=len(jobs) == 1) for job in jobs]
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

    def _open_reader(self, ours_only: bool = False) -> apsw.Connection:
        reader = open_connection(self.name, ours_only=ours_only)
        reader.pragma("query_only", True)
        self._reopenings += 1
        self._reader = reader
        return reader

    def _open_writer(self) -> apsw.Connection:
        writer = open_connection(self.name, ours_only=False)
        writer.set_commit_hook(self._commit_ban.__len__)  # type: ignore[arg-type]
        self._writer = writer
        return writer


def _any_pending(jobs: list[_Job]) -> bool:
    return bool(jobs) and jobs[-1].result is _PENDING  # Jobs end in order.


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
        raise StoreError("The transaction was ended from inside. Nothing was stored.")
    return result, tx.callbacks


# SQLite's locks do not survive a fork, yet its record of them does, and that can corrupt the file.
# So no connection is open during one. Both sides reconnect when they next need to.
_paused: list[SqliteDatabase] = []


def _before_fork() -> None:
    _opening.acquire()
    _paused.extend(_databases)
    for database in _paused:
        database._write_lock.acquire()
    for database in _paused:
        database._read_lock.acquire()
        if database.enclosing_transaction() is None:
            database.close()


def _after_fork(in_child: bool) -> None:
    for database in _paused:
        database._read_lock.release()
        database._write_lock.release()
        if in_child:
            database._make_locks()
    _paused.clear()
    _opening.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
