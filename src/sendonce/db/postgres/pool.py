"""Reusing connections to PostgreSQL.

psycopg's own pool connects in background threads. Those do not survive a fork, and they hide why
a connection failed, so a caller would wait out a timeout where this one learns the cause at once.

A signal handler can raise between almost any two steps. So this uses only locks and queues that
are written in C, and `_take_back` can be repeated from any point.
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


class _Loan:
    """What one caller has taken from the pool."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.turn: list[None] = []  # Not empty while it counts toward the pool's size.
        self.connection: Connection | None = None
        self.ending = "ROLLBACK"


class Pool:
    """One process's connections. Callers beyond `size` wait their turn."""

    def __init__(self, address: Address, size: int, *, read_only: bool = False) -> None:
        self._address = address
        self._read_only = read_only
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(size):
            self._turns.put(None)
        self._idle: deque[Connection] = deque()
        self._ending: set[_Loan] = set()
        self.executor = ThreadPoolExecutor(size, "sendonce-postgres")  # For async callers.
        weakref.finalize(self, _close_all, self._idle)

    def lend(self, fn: Callable[[Connection], T]) -> T:
        """A transaction that `fn` leaves open is ended, and stores nothing."""
        loan = _Loan()
        try:
            try:
                # One call into C takes the turn and records it.
                loan.turn.extend(map(self._turns.get, [True]))
                while loan.connection is None:
                    try:
                        loan.connection = self._idle.pop()
                    except IndexError:
                        self._add_connection()
                connection = loan.connection
                result = fn(connection)
                if self._read_only and not connection.is_idle:
                    # A read has its result, so its caller need not wait for this round trip.
                    # After a ROLLBACK, psycopg would forget its prepared statements.
                    loan.ending = "COMMIT"
                    self._ending.add(loan)
                    _in_background(lambda: self._take_back(loan))
                return result
            finally:
                if loan.ending == "ROLLBACK":
                    self._take_back(loan)
        except BaseException:
            self._take_back(loan)
            raise

    def close_idle(self) -> None:
        for loan in list(self._ending):
            self._take_back(loan)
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

    def _take_back(self, loan: _Loan) -> None:
        with loan.lock:
            if connection := loan.connection:
                if not connection.closed and not connection.is_idle:
                    with suppress(psycopg.Error):
                        connection.run([Statement(loan.ending)])
                if connection.is_idle:
                    connection.is_reused, loan.connection = True, None
                    self._idle.append(connection)
                else:
                    connection.close()
            if loan.turn:
                loan.turn = []
                self._turns.put(None)
            self._ending.discard(loan)


def _in_background(run: Callable[[], object]) -> None:
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # The interpreter is shutting down.
        run()


def _close_all(connections: deque[Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()
