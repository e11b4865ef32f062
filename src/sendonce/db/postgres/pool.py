"""Reusing connections to PostgreSQL.

psycopg's own pool connects in background threads. Those do not survive a fork, and they hide why
a connection failed, so a caller would wait out a timeout where this one learns the cause at once.

A signal handler can raise between almost any two steps. So this uses only locks and queues that
are written in C, and `_check_in` can be repeated from any point.
"""

import _thread
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import psycopg

from sendonce.db.postgres.address import Address
from sendonce.db.postgres.connection import Connection, Statement

T = TypeVar("T")


class _Checkout:
    """What one caller has taken from the pool."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.slot: list[None] = []  # Not empty while it counts toward the pool's size.
        self.connection: Connection | None = None
        self.ending = "ROLLBACK"


class Pool:
    """One process's connections. Callers beyond `size` wait for a free slot."""

    def __init__(self, address: Address, size: int, *, read_only: bool = False) -> None:
        self._address = address
        self.read_only = read_only
        self._slots: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(size):
            self._slots.put(None)
        self._idle: deque[Connection] = deque()
        self._ending: set[_Checkout] = set()
        self.executor = ThreadPoolExecutor(size, "sendonce-postgres")  # For async callers.
        weakref.finalize(self, _close_all, self._idle)

    def run(self, fn: Callable[[Connection], T]) -> T:
        """A transaction that `fn` leaves open is ended, and stores nothing."""
        checkout = _Checkout()
        try:
            try:
                # One call into C takes the slot and records it.
                checkout.slot.extend(map(self._slots.get, [True]))
                while checkout.connection is None:
                    try:
                        checkout.connection = self._idle.pop()
                    except IndexError:
                        self._add_connection()
                connection = checkout.connection
                result = fn(connection)
                if self.read_only and not connection.is_idle:
                    # A read has its result, so its caller need not wait for this round trip.
                    # After a ROLLBACK, psycopg would forget its prepared statements.
                    checkout.ending = "COMMIT"
                    self._ending.add(checkout)
                    _in_background(lambda: self._check_in(checkout))
                return result
            finally:
                if checkout.ending == "ROLLBACK":
                    self._check_in(checkout)
        except BaseException:
            self._check_in(checkout)
            raise

    def close_idle(self) -> None:
        for checkout in list(self._ending):
            self._check_in(checkout)
        _close_all(self._idle)

    def _add_connection(self) -> None:
        """On another thread, as psycopg would take a signal's `TimeoutError` for a DNS failure."""
        done: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def connect() -> None:
            try:
                self._idle.append(self._address.connect())
                done.put(None)
            except Exception as error:
                done.put(error)

        _in_background(connect)
        if error := done.get():
            raise error from None

    def _check_in(self, checkout: _Checkout) -> None:
        with checkout.lock:
            if connection := checkout.connection:
                if not connection.closed and not connection.is_idle:
                    with suppress(psycopg.Error):
                        connection.run([Statement(checkout.ending)])
                if connection.is_idle:
                    connection.is_reused, checkout.connection = True, None
                    self._idle.append(connection)
                else:
                    connection.close()
            if checkout.slot:
                checkout.slot = []
                self._slots.put(None)
            self._ending.discard(checkout)


def _in_background(run: Callable[[], object]) -> None:
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # The interpreter is shutting down.
        run()


def _close_all(connections: deque[Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()
