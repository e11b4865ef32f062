"""Reusing connections to PostgreSQL.

psycopg's own pool connects in background threads. Those do not survive a fork, and they hide why
a connection failed, so a caller would wait out a timeout where this one learns the cause at once.
"""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg

from sendonce.db.postgres.address import Address
from sendonce.db.postgres.connection import Connection, Statement


class Pool:
    """One process's connections. Callers beyond `size` wait their turn."""

    def __init__(self, address: Address, size: int, *, read_only: bool = False) -> None:
        self._address = address
        self._read_only = read_only
        self._turns = threading.Semaphore(size)
        self._idle: deque[Connection] = deque()
        self._ending: set[threading.Event] = set()
        # For async callers of a writing pool, and for the endings of reads.
        self.executor = ThreadPoolExecutor(size, "sendonce-postgres")
        weakref.finalize(self, _close_all, self._idle)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """A transaction that the block leaves open is ended, and stores nothing."""
        self._turns.acquire()
        connection, ending = None, "ROLLBACK"
        try:
            with suppress(IndexError):
                connection = self._idle.pop()
            connection = connection or self._address.connect()
            yield connection
            if self._read_only:
                ending = "COMMIT"  # After a ROLLBACK, psycopg forgets its prepared statements.
        finally:
            if connection and ending == "COMMIT" and not connection.is_idle:
                self._put_back_later(connection)
            else:
                self._put_back(connection, ending)

    def close_idle(self) -> None:
        for ended in list(self._ending):
            ended.wait()
        _close_all(self._idle)

    def _put_back_later(self, connection: Connection) -> None:
        """A read has its result already, so its caller need not wait for this round trip."""
        ended = threading.Event()

        def end() -> None:
            try:
                self._put_back(connection, "COMMIT")
            finally:
                self._ending.discard(ended)
                ended.set()

        self._ending.add(ended)
        try:
            self.executor.submit(end)
        except RuntimeError:  # The interpreter is shutting down.
            end()

    def _put_back(self, connection: Connection | None, ending: str) -> None:
        try:
            if connection is None:
                return
            if not connection.closed and not connection.is_idle:
                with suppress(psycopg.Error):
                    connection.run([Statement(ending)])
            if connection.is_idle:
                connection.is_reused = True
                self._idle.append(connection)
            else:
                connection.close()
        finally:
            self._turns.release()


def _close_all(connections: deque[Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()
