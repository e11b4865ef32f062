"""Group commit on SQLite: callers that write at the same time share one sync of the disk.

Each caller takes the lock and runs its own function, on its own thread, in the transaction that
is open. If nobody else is waiting, it commits there and then. Otherwise the members of the group
queue for `_Group.leader`, and the first of them commits once the waiting callers have had a turn.

A signal handler can raise in the main thread between almost any two steps. Three rules make that
harmless:

- Threads wait only for locks, which are held in `with` blocks. Nobody has to remember to wake
  another, and if a leader is interrupted, the next member leads.
- A group is unsound while a function runs, and an unsound group is rolled back, never committed.
  Its other members then run again.
- `_end` can be repeated from any point, by any thread, and the fact of a commit cannot be missed.
"""

from __future__ import annotations  # `threading.Lock` is a class only from Python 3.13.

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, TypeVar

import apsw

from sendonce.db.base import (
    ENDED_FROM_INSIDE,
    CommitUnknownError,
    Database,
    Failure,
    Transaction,
    nesting_error,
    run_callbacks,
)
from sendonce.db.sqlite.connection import STORAGE_FAULTS, explain
from sendonce.db.sqlite.files import OpenFiles
from sendonce.db.sqlite.space import release_log
from sendonce.db.sqlite.transaction import SqliteTransaction
from sendonce.errors import DiskFullError, StoreError

T = TypeVar("T")
_Function = Callable[[Transaction], Any]


class _Group:
    """One SQLite transaction, and what became of it."""

    def __init__(self, files: OpenFiles) -> None:
        self.files = files
        self.leader = threading.Lock()
        self.size = 0  # How many functions were meant to run in it.
        self.is_sound = False  # It holds the writes of whole functions only.
        self.is_ending = False
        self.has_ended = False
        self.committed: list[object] = []  # Not empty once COMMIT has succeeded.
        self.error: Exception | None = None
        self.met_full_disk = False


class _Call:
    """One caller's part in a group."""

    def __init__(self) -> None:
        self.group: _Group | None = None
        self.tx: Transaction | None = None  # Set while one of its functions runs.
        self.results: list[Any] = []
        self.callbacks: list[Callable[[], object]] = []


# By thread and path, so that two `Database` objects on one file know of each other's calls.
_calls: dict[tuple[int, str], _Call] = {}


class Writer:
    """Runs a database's write transactions, each on the files that `open_files` returns."""

    def __init__(self, database: Database, open_files: Callable[[], OpenFiles]) -> None:
        self._database = database
        self._open_files = open_files
        self._group: _Group | None = None
        self.lock = threading.RLock()
        # A lock for each caller that waits for a turn, which it holds until the turn is over.
        self._waiting: dict[threading.Lock, None] = {}

    def forget_other_threads(self) -> None:
        """For the child of a fork."""
        self.lock = threading.RLock()
        self._waiting.clear()
        for key in [key for key in _calls if key[0] != threading.get_ident()]:
            del _calls[key]

    def enclosing_transaction(self) -> Transaction | None:
        call = _calls.get((threading.get_ident(), self._database.name))
        return call.tx if call else None

    def refuse_nesting(self) -> None:
        """A second transaction of the same thread would wait for the first for ever."""
        if (threading.get_ident(), self._database.name) in _calls:
            raise nesting_error(self._database)

    def run(
        self, fns: Sequence[Callable[[Transaction], T]], *, alone: bool = False
    ) -> list[T | Failure]:
        """Run the functions in order, and commit. With `alone`, no other caller joins them."""
        here = threading.get_ident(), self._database.name
        if here in _calls:
            raise nesting_error(self._database)
        call = _Call()
        try:
            _calls[here] = call
            self._await_end(call, self._take_turn(call, fns, alone))
        except BaseException as error:
            if call.group is None and isinstance(error, StoreError):  # From `open_files`.
                return [Failure(error)] * len(fns)
            self._await_end(call, ())  # There may be nobody else to release the file's lock.
            raise
        finally:
            del _calls[here]  # Python runs no signal handler before a plain `del`.

        group = call.group
        assert group
        if group.committed and not group.error:
            if call.callbacks:
                run_callbacks(call.callbacks)
            return call.results
        if group.committed or group.size == 1:
            failure = Failure(group.error or StoreError(ENDED_FROM_INSIDE))
            return [each if _is_final(each) else failure for each in call.results] or [failure]
        # Nothing was stored, perhaps for one function's fault, so each gets its own transaction.
        return [
            result if _is_final(result) else self.run([fn], alone=True)[0]
            for fn, result in zip_longest(fns, call.results)
        ]

    def end_group(self) -> None:
        """Leave the connection outside any transaction. The caller holds `lock`."""
        if self._group:
            self._end(self._group)

    def _take_turn(
        self, call: _Call, fns: Sequence[_Function], alone: bool
    ) -> Sequence[threading.Lock]:
        """Run the functions. Returns the locks of the callers that can share their commit."""
        turn = threading.Lock()
        with turn:
            self._waiting[turn] = None
            with self.lock:
                del self._waiting[turn]
                group = self._group
                if group and (alone or group.is_ending or not group.is_sound):
                    self._end(group)
                is_first = self._group is None
                call.group = group = self._group = self._group or _Group(self._open_files())
                try:
                    self._run_in(group, call, fns, is_first)
                finally:
                    if not group.is_sound or alone or (is_first and not self._waiting):
                        self._end(group)
                return list(self._waiting)

    def _run_in(self, group: _Group, call: _Call, fns: Sequence[_Function], is_first: bool) -> None:
        connection, guard = group.files.writer, group.files.guard
        group.is_sound = False
        group.size += len(fns)
        # A savepoint keeps a copy of each page that changes. With nothing else in the transaction
        # to protect, a rollback of the whole does as well.
        needs_savepoint = group.size > 1
        try:
            if is_first:
                guard.forbid_commit()
                connection.execute("BEGIN IMMEDIATE")
            for fn in fns:
                if needs_savepoint:
                    connection.execute("SAVEPOINT sendonce_member")
                result = self._call(fn, call, connection)
                has_failed = isinstance(result, Failure)
                group.met_full_disk |= has_failed and isinstance(result.error, DiskFullError)
                if not guard.is_intact() or (has_failed and not needs_savepoint):
                    group.error = result.error if has_failed else None
                    return
                if has_failed:
                    connection.execute("ROLLBACK TO sendonce_member")
                if needs_savepoint:
                    connection.execute("RELEASE sendonce_member")
        except apsw.Error as error:
            group.error = explain(error, self._database.name, connection.system_errno)
            return
        group.is_sound = True

    def _call(self, fn: _Function, call: _Call, connection: apsw.Connection) -> Any:
        cursor = connection.cursor()
        tx = SqliteTransaction(self._database, cursor)
        try:
            call.tx = tx
            result = fn(tx)
            call.callbacks += tx.callbacks
        except Exception as error:
            result = Failure(error)
        finally:
            call.tx = None
            cursor.close(True)
        call.results.append(result)
        return result

    def _await_end(self, call: _Call, turns: Sequence[threading.Lock]) -> None:
        group = call.group
        if group is None or group.has_ended:
            return
        with group.leader:
            for turn in reversed(turns):  # The last one first, so that we are woken only once.
                if not group.has_ended:
                    with turn:
                        self._waiting.pop(turn, None)  # Still there if it was interrupted.
            if not group.has_ended:
                with self.lock:
                    self._end(group)

    def _end(self, group: _Group) -> None:
        """Commit the group if it is sound, and otherwise roll it back."""
        if group.has_ended:
            return
        connection = group.files.writer
        group.is_ending = True
        if group.is_sound and not group.committed and connection.in_transaction:
            group.files.guard.allow_commit()
            try:
                # One call into C commits and records it, so no signal handler can run in between.
                group.committed.extend(map(connection.execute, ["COMMIT"]))
            except STORAGE_FAULTS as error:
                group.error = explain(error, self._database.name, connection.system_errno)
            except apsw.Error as error:  # A deferred constraint.
                group.error = error
        if connection.in_transaction:
            with suppress(*STORAGE_FAULTS):
                connection.execute("ROLLBACK")
        if group.committed:
            try:
                group.files.confirm_commit()
            except CommitUnknownError as error:
                group.error = error
        if group.met_full_disk or isinstance(group.error, DiskFullError):
            release_log(group.files)
        self._group, group.has_ended = None, True


def _is_final(result: object) -> bool:
    """A function's own error may have come from a signal handler, and must reach its caller."""
    return isinstance(result, Failure) and not isinstance(result.error, StoreError)
