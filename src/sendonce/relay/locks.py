"""Locks between the processes of one home. The system releases them when their process dies.

They are filelock's `ReadWriteLock`, because its plain `FileLock` has no shared mode. A relay and a
command of different releases meet through these files: after a change of the file names or of the
kind of lock, a new command could neither replace nor stop the relay that is running.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sendonce import StoreError
from sendonce.errors import file_error
from sendonce.relay.home import Home

# Held by the leader: the one relay that sends.
LEADER = "post.lock"
# Shared by all relay processes, also those on standby or shutting down. `stop` waits for it.
ALIVE = "alive.lock"
# Held by a command while it starts or stops a relay.
START = "start.lock"
# Held by a command to ask all relays to exit.
STOP = "stop.lock"
# Held by a relay of higher priority to ask the leader to exit.
HANDOVER = "give-way.lock"
# Held by a command while it edits the remotes.
REMOTES = "remotes.lock"

# The time between tries for a lock. Most are held for a few milliseconds.
RETRY_SECONDS = 0.01


class Lock:
    """The lock `name`, one of the constants above, in `home`. Use an instance on one thread."""

    def __init__(self, home: Home, name: str) -> None:
        # This import would add half to the time of `send`, so `send` avoids locks when it can.
        from filelock import ReadWriteLock

        self._home = home
        self._path = home.file(name)
        with self._checked():
            self._lock = ReadWriteLock(self._path, blocking=False, is_singleton=False)
            self._identity = os.stat(self._path)
        self._is_acquired = False

    def try_acquire(self) -> bool:
        """Try once for exclusive use. It fails even if another process is only in `is_held`."""
        return self._try(exclusive=True)

    def acquire_unless_held(self) -> bool:
        """Acquire it exclusively. Return False only if another process holds it exclusively."""
        while not self.try_acquire():
            if self.is_held():
                return False
            time.sleep(RETRY_SECONDS)
        return True

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Wait for exclusive use, and keep it until the block ends."""
        while not self.try_acquire():
            time.sleep(RETRY_SECONDS)
        try:
            yield
        finally:
            self.release()

    def acquire_shared(self) -> None:
        """Wait for shared use, which keeps out only those who want it exclusively."""
        while not self._try(exclusive=False):
            time.sleep(RETRY_SECONDS)

    def release(self) -> None:
        """Release it, if this instance has acquired it."""
        if self._is_acquired:
            self._is_acquired = False
            self._lock.release()

    def is_held(self) -> bool:
        """Whether someone else holds it exclusively. Call it only while not holding it."""
        is_free = self._try(exclusive=False)
        self.release()
        return not is_free

    def is_deleted(self) -> bool:
        """Whether its file was deleted or replaced since this instance was created."""
        try:
            return not os.path.samestat(self._identity, os.stat(self._path))
        except FileNotFoundError:
            return True

    def _try(self, *, exclusive: bool) -> bool:
        from filelock import Timeout

        with self._checked():
            try:
                self._lock.acquire_write() if exclusive else self._lock.acquire_read()
            except Timeout:
                return False
        self._is_acquired = True
        return True

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """Check that the home exists, and raise filelock's failures as `StoreError`."""
        import sqlite3  # `ReadWriteLock` is built on it, and lets its errors through.

        try:
            os.stat(self._home.path)  # filelock would recreate a deleted home, without mode 0700.
            yield
        except OSError as error:
            if error.errno is not None:
                raise file_error(self._path, error) from error
            raise StoreError(f"Cannot use {self._path}: {error}.") from error
        except (sqlite3.Error, ValueError) as error:
            raise StoreError(f"Cannot use {self._path}: {error}.") from error
