"""Locks between processes, which die with their holder.

Each is an empty SQLite file: SQLite locks the same way on every platform, and is already loaded.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from sendonce import StoreError
from sendonce.relay.home import Home

PAUSE_SECONDS = 0.01


class Lock:
    def __init__(self, home: Home, name: str) -> None:
        self.path = home.file(f"{name}.lock")
        try:
            self._connection = apsw.Connection(self.path)
        except apsw.CantOpenError as error:
            raise StoreError(f"Cannot use {self.path}: {error}.") from error
        self._opened = os.stat(self.path)

    def try_take(self) -> bool:
        """False if anyone holds it, shares it or is looking at it."""
        return self._try("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE")

    def take_unless_held(self) -> bool:
        """False only if another takes it. Someone who is merely looking is waited for."""
        while not self.try_take():
            if self.is_held():
                return False
            time.sleep(PAUSE_SECONDS)
        return True

    @contextmanager
    def taken(self) -> Iterator[None]:
        while not self.try_take():
            time.sleep(PAUSE_SECONDS)
        try:
            yield
        finally:
            self.release()

    def share(self) -> None:
        """Any number can share it. Nobody can take it meanwhile."""
        while not self._try("BEGIN; PRAGMA schema_version"):
            time.sleep(PAUSE_SECONDS)

    def release(self) -> None:
        if self._connection.in_transaction:
            self._connection.execute("ROLLBACK")

    def is_held(self) -> bool:
        """By another."""
        return not self._try("PRAGMA schema_version")

    def is_deleted(self) -> bool:
        try:
            return not os.path.samestat(self._opened, os.stat(self.path))
        except FileNotFoundError:
            return True

    def _try(self, sql: str) -> bool:
        try:
            self._connection.execute(sql).fetchall()
        except apsw.BusyError:
            self.release()
            return False
        return True
