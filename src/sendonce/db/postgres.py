"""PostgreSQL. Transactions run side by side, at READ COMMITTED: `Transaction.lock` orders them."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from sendonce.db.callbacks import run_callbacks
from sendonce.db.interface import CommitUnknownError, Database, Failure, Transaction
from sendonce.db.per_process import per_process
from sendonce.db.postgres_pool import Address, Pool
from sendonce.db.postgres_transaction import PostgresTransaction
from sendonce.errors import MisuseError, StoreError

T = TypeVar("T")
_Job = Callable[[Transaction], Any]

# Eight such processes stay within PostgreSQL's default of 100 connections.
WRITERS = 8
READERS = 4
# Each job that shares a commit is a subtransaction, and past 64 of those the whole server slows.
_MOST_SHARING = 50
_DEADLOCK_RETRIES = 3
# How many transactions that wrote have ended. Unlike NOTIFY, this puts no lock on any commit.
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
        self._address = Address(url)
        self.name = self._address.name
        # Apart, so that a read never waits for writers, not even the one that it is called from.
        self._writers = Pool(self._address, WRITERS)
        self._readers = Pool(self._address, READERS)
        self._executor = per_process(lambda: ThreadPoolExecutor(WRITERS, "sendonce-commit"))
        self.revision()  # A wrong address shows now.

    def transact_each(self, fns: Sequence[Callable[[Transaction], T]]) -> list[T | Failure]:
        """Only the first job of a commit waits for locks, so sharing adds no deadlock.

        At a later job that would have to wait, those before it commit, and it starts the next.
        """
        if self.enclosing_transaction():
            raise MisuseError(
                f"This code already runs in a transaction on {self.name}, and a second one "
                "would commit apart from it. Use that one: for an outbox, add(..., using=tx)."
            )
        results: list[T | Failure] = []
        sharing = _MOST_SHARING
        while jobs := fns[len(results) : len(results) + sharing]:
            try:
                done, callbacks = self._run(partial(_commit, jobs), writes=True)
            except Exception as error:
                if len(jobs) == 1:
                    results.append(Failure(error))
                elif isinstance(error, StoreError):
                    results += [Failure(error)] * (len(fns) - len(results))
                else:  # The commit was refused for one job's fault. Each gets its own.
                    sharing = 1
                continue
            results += done
            run_callbacks(callbacks)
        return results

    async def transact_async(self, fn: Callable[[Transaction], T]) -> T:
        import asyncio  # Slow to import.

        work = partial(copy_context().run, self.transact, fn)
        return await asyncio.get_running_loop().run_in_executor(self._executor(), work)

    def read(self, fn: Callable[[Transaction], T]) -> T:
        outer = _running.get((threading.get_ident(), self._address.identity, False))
        return fn(outer) if outer else self._run(fn, writes=False)

    def enclosing_transaction(self) -> Transaction | None:
        return _running.get((threading.get_ident(), self._address.identity, True))

    def revision(self) -> int:
        """It also moves when another database of the same server is written to."""
        return self.number(_REVISION)

    def number(self, sql: str) -> int:
        """The result of a query for one number, in one round trip."""
        return int(self._run(lambda tx: tx.execute_alone(sql), writes=False)[0][0])

    def shrink(self) -> None:
        """Autovacuum does it."""

    def close(self) -> None:
        self._writers.close_idle()
        self._readers.close_idle()

    def _run(self, fn: Callable[[PostgresTransaction], T], *, writes: bool) -> T:
        here = threading.get_ident(), self._address.identity, writes
        outer = _running.get(here)
        retries = _DEADLOCK_RETRIES
        while True:
            with (self._writers if writes else self._readers).connection() as connection:
                tx = PostgresTransaction(self, self._address, connection, writes=writes)
                try:
                    _running[here] = outer or tx
                    return fn(tx)
                except CommitUnknownError:
                    raise
                except Exception:
                    if connection.closed and connection.is_reused and not tx.has_begun:
                        self.close()  # It broke while idle, so the others probably have too.
                    elif tx.met_a_lock and retries:
                        retries -= 1
                    else:
                        raise
                finally:
                    if outer is None:
                        _running.pop(here, None)
                    tx.end()


def _commit(
    jobs: Sequence[_Job], tx: PostgresTransaction
) -> tuple[list[Any], list[Callable[[], object]]]:
    """Commit as many of the jobs as can go together. Returns their results and callbacks."""
    results = [jobs[0](tx)] if len(jobs) == 1 else _run_sharing(jobs, tx)
    tx.commit()
    return results, tx.callbacks


def _run_sharing(jobs: Sequence[_Job], tx: PostgresTransaction) -> list[Any]:
    results: list[Any] = []
    for job in jobs:
        try:
            with tx.savepoint():
                result = job(tx)
        except Exception as error:
            if tx.connection.closed or (tx.met_a_lock and not results):
                raise
            if tx.met_a_lock:
                break
            result = Failure(error)
        results.append(result)
        tx.stop_waiting()
    return results
