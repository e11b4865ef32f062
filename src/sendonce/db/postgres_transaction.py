"""One transaction on PostgreSQL, and what became of it if the answer to its commit was lost."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from sendonce.db import dialect
from sendonce.db.interface import CommitUnknownError, Database, Row, Transaction
from sendonce.db.postgres_connection import Connection
from sendonce.db.postgres_pool import STORAGE_FAULTS, Address
from sendonce.errors import MisuseError, StoreError

# The server ends a transaction that is silent for this long, so a frozen process frees its locks.
FROZEN_AFTER_SECONDS = 30
# How long to wait for a restarting server, to ask it about a commit.
INQUIRY_SECONDS = 10.0


class PostgresTransaction(Transaction):
    engine = "postgresql"

    def __init__(
        self, database: Database, address: Address, connection: Connection, *, writes: bool
    ) -> None:
        self.database = database
        self.connection = connection
        self.callbacks: list[Callable[[], object]] = []
        self.id: str | None = None  # Whoever learns it saves the commit a round trip.
        self.has_begun = False
        self.may_wait = True
        self.met_a_lock = False  # It had to wait, and might not, or waiting was a deadlock.
        self._address = address
        self._savepoints = itertools.count()
        self._has_ended = False
        self._unsent = [
            f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if writes else 'REPEATABLE READ READ ONLY'}",
            f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_AFTER_SECONDS}s'",
        ]
        if not connection.syncs_commits:
            self._unsent.append("SET LOCAL synchronous_commit = on")

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        if dialect.ends_transaction(sql):
            raise StoreError("A transaction may not be ended from inside. Nothing was stored.")
        if not parameters:
            self._flush()  # Sent together, a syntax error would cancel those too.
            return self.run_script(sql)
        return self._run(dialect.in_style(sql, "numeric_dollar"), [parameters])

    def execute_many(self, sql: str, parameters: Iterable[Sequence[Any]]) -> list[Row]:
        sets = list(parameters)
        return self._run(dialect.in_style(sql, "numeric_dollar"), sets) if sets else []

    def execute_alone(self, sql: str) -> list[Row]:
        """Run one statement in place of the whole transaction."""
        self._unsent.clear()
        return self._run(sql, [()])

    def defer(self, sql: str) -> None:
        """Send a statement along with the next one, which saves a round trip."""
        self._unsent.append(sql)

    def lock(self, name: str, wait: float | None = None) -> bool:
        if self.may_wait or wait == 0:
            return dialect.advisory_lock(self, name, wait)
        return dialect.advisory_lock(self, name, None)  # Fails at once: see `stop_waiting`.

    def stop_waiting(self) -> None:
        """From here on, a statement that finds something locked fails, and sets `met_a_lock`."""
        if self.may_wait:
            self.may_wait = False
            self.defer("SET LOCAL lock_timeout = 1")

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        callbacks_before = len(self.callbacks)
        name = f"sendonce_{next(self._savepoints)}"
        self.defer(f"SAVEPOINT {name}")
        try:
            yield
            self._check_unfailed()
        except BaseException:
            del self.callbacks[callbacks_before:]
            if not self.connection.closed:
                self.run_script(f"ROLLBACK TO {name}; RELEASE {name}")
            raise
        self.defer(f"RELEASE {name}")

    def on_commit(self, callback: Callable[[], object]) -> None:
        self.callbacks.append(callback)

    def commit(self) -> None:
        self._check_unfailed()
        # Asked beforehand, or the id would be lost along with the commit's answer.
        xid = self.id or self.run_script("SELECT pg_current_xact_id_if_assigned()::text")[0][0]
        try:
            self.run_script("COMMIT")
        except StoreError:
            if not self.connection.closed:
                raise
            if xid is not None and not _was_committed(self._address, self.connection, xid):
                raise

    def end(self) -> None:
        """Undo whatever is not committed, and refuse further use."""
        self._has_ended = True
        status = self.connection.pgconn.transaction_status
        if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(psycopg.Error):  # The pool then closes it, which undoes it too.
                self.connection.run_script("ROLLBACK")

    def _check_unfailed(self) -> None:
        """PostgreSQL would answer a COMMIT with a silent ROLLBACK."""
        if self.connection.pgconn.transaction_status == TransactionStatus.INERROR:
            raise MisuseError(
                "A statement failed and its error was ignored, so nothing was stored. "
                "To go on after an error, run the statement in tx.savepoint()."
            )

    def run_script(self, sql: str) -> list[Row]:
        """Statements without parameters, after the deferred ones. Returns the last one's rows."""
        script, self._unsent = ";".join([*self._unsent, sql]), []
        return self._call(self.connection.run_script, script)

    def _flush(self) -> None:
        if self._unsent:
            self.run_script("")

    def _run(self, sql: str, sets: list[Sequence[Any]]) -> list[Row]:
        self._flush()
        if len(sets) == 1:
            return self._call(self.connection.run, sql, sets[0])
        return self._call(self.connection.run_many, sql, sets)

    def _call(self, run: Callable[..., list[Row]], *args: object) -> list[Row]:
        if self._has_ended:
            raise StoreError(
                "This transaction has ended. Use it only inside the function that got it."
            )
        try:
            rows = run(*args)
        except psycopg.Error as error:
            is_locked = isinstance(error, psycopg.errors.LockNotAvailable) and not self.may_wait
            self.met_a_lock |= is_locked or isinstance(error, psycopg.errors.DeadlockDetected)
            if isinstance(error, STORAGE_FAULTS) or self.connection.closed:
                raise self._address.explain(error) from error
            raise
        self.has_begun = True
        return rows


def _was_committed(address: Address, lost: Connection, xid: str) -> bool:
    deadline = time.monotonic() + INQUIRY_SECONDS
    while time.monotonic() < deadline:
        with suppress(StoreError, psycopg.OperationalError), address.connect() as connection:
            try:
                [(status,)] = connection.execute("SELECT pg_xact_status($1::text::xid8)", (xid,))
            except psycopg.errors.InvalidParameterValue:  # A crash left no trace of the id.
                return False
            if status == "aborted":
                return False
            if status == "committed":
                if connection.server_life == lost.server_life:
                    return True
                break  # After a crash, the id may have been given to another transaction.
        time.sleep(0.05)
    raise CommitUnknownError(
        f"The connection to {address.name} broke during a commit, which may or may not have "
        "been stored."
    )
