"""PostgreSQL. Transactions run side by side, at READ COMMITTED: `Transaction.lock` orders them."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import TypeVar

from sendonce.db.base import Database, Transaction, nesting_error, run_callbacks
from sendonce.db.per_process import per_process
from sendonce.db.postgres.address import Address
from sendonce.db.postgres.connection import Connection
from sendonce.db.postgres.pool import Pool
from sendonce.db.postgres.transaction import PostgresTransaction
from sendonce.errors import StoreError

T = TypeVar("T")

# The sizes of the pools. Connections are opened only as they are needed.
WRITERS = 8
READERS = 4
_DEADLOCK_RETRIES = 3
# How many write transactions have ended. Unlike NOTIFY, this puts no lock on any commit.
_REVISION = """
    SELECT pg_snapshot_xmax(now)::text::bigint - (SELECT count(*) FROM pg_snapshot_xip(now))
    FROM pg_current_snapshot() AS now
"""

# The transactions in progress, by thread, database and whether they write.
_running: dict[tuple[int, object, bool], PostgresTransaction] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)


class PostgresDatabase(Database):
    engine = "postgresql"

    def __init__(self, url: str) -> None:
        self._address = address = Address(url)
        self.name = address.name
        # Apart, so that a read never waits for writers, not even the one that it is called from.
        self._writers = per_process(lambda: Pool(address, WRITERS))
        self._reserved = per_process(lambda: Pool(address, WRITERS))
        self._readers = per_process(lambda: Pool(address, READERS, read_only=True))
        self.revision()  # A wrong address shows now.

    def transact(self, fn: Callable[[Transaction], T]) -> T:
        return self._transact(fn, self._writers())

    def transact_reserved(self, fn: Callable[[Transaction], T]) -> T:
        return self._transact(fn, self._reserved())

    def _transact(self, fn: Callable[[Transaction], T], pool: Pool) -> T:
        def commit(tx: PostgresTransaction) -> tuple[T, list[Callable[[], object]]]:
            result = fn(tx)
            tx.commit()
            return result, tx.callbacks

        if self.enclosing_transaction():
            raise nesting_error(self)
        result, callbacks = self._run(commit, pool)
        run_callbacks(callbacks)
        return result

    async def transact_async(self, fn: Callable[[Transaction], T]) -> T:
        context = copy_context()
        # Not the loop's own threads, which may all be taken by slow work.
        return await asyncio.get_running_loop().run_in_executor(
            self._writers().executor, lambda: context.run(self.transact, fn)
        )

    def read(self, fn: Callable[[Transaction], T]) -> T:
        def read_all(tx: PostgresTransaction) -> T:
            result = fn(tx)
            tx.send_remaining()
            return result

        outer = _running.get((threading.get_ident(), self._address.identity, False))
        return fn(outer) if outer else self._run(read_all, self._readers())

    def enclosing_transaction(self) -> Transaction | None:
        return _running.get((threading.get_ident(), self._address.identity, True))

    def revision(self) -> int:
        """It also moves when another database of the same server is written to."""
        return self.number(_REVISION)

    def number(self, sql: str) -> int:
        return int(self._run(lambda tx: tx.execute_alone(sql), self._readers())[0][0])

    def close(self) -> None:
        for pool in (self._writers, self._reserved, self._readers):
            pool().close_idle()

    def _run(self, fn: Callable[[PostgresTransaction], T], pool: Pool) -> T:
        writes = not pool.read_only
        here = threading.get_ident(), self._address.identity, writes
        outer = _running.get(here)
        retries = _DEADLOCK_RETRIES
        tx: PostgresTransaction | None

        def run(connection: Connection) -> T:
            nonlocal tx
            tx = PostgresTransaction(self, self._address, connection, writes=writes)
            try:
                _running[here] = outer or tx
                return fn(tx)
            finally:
                tx.has_ended = True
                if outer is None:
                    _running.pop(here, None)

        while True:
            try:
                tx = None
                return pool.run(run)
            except StoreError:
                if tx is None:
                    raise
                connection = tx.connection
                if connection.closed and connection.is_reused and not tx.has_begun:
                    self.close()  # It broke while idle, so the others probably have too.
                elif tx.met_deadlock and retries and not connection.closed:
                    retries -= 1
                else:
                    raise
