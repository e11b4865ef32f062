"""Makes our use of a file visible to other copies of SQLite in this process.

apsw and Python's `sqlite3` each have their own copy. SQLite marks a file as in use with POSIX
locks, which never conflict within a process. So `sqlite3` would take itself for the only user:
it would reset the log's index on opening, and delete the log on closing. Its `close()` also drops
all of the process's POSIX locks on the file, after which other processes would do the same.

Linux's open file description locks have neither flaw, so we hold the same two marks with those.
"""

import os
import struct
import sys
from contextlib import suppress

# From SQLite's os.h and os_unix.c: the database's SHARED lock and the index's "deadman switch".
_RANGES = {"": (0x40000002, 510), "-shm": (128, 1)}

# Closing a descriptor would drop the POSIX locks of the process's other connections to its file.
# So it waits here, with the database's path, until it is used again or they are all closed.
_unused: dict[int, str] = {}


class InUseLocks:
    """Take them once SQLite has the file open, and release them before it closes the file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._process = os.getpid()
        self._held: list[int] = []
        if sys.platform == "linux":
            for ending, (start, length) in _RANGES.items():
                self._held.append(_descriptor(path + ending))
                _set_lock(self._held[-1], start, length)

    def release(self) -> None:
        while self._held and self._process == os.getpid():  # A fork's child shares the locks.
            descriptor = self._held.pop()
            _set_lock(descriptor, 0, 0, unlock=True)
            _unused[descriptor] = self._path


def close_unused() -> None:
    """The last connection to a file deletes its index, so without one no locks are at stake."""
    for descriptor, path in list(_unused.items()):
        if not os.path.exists(f"{path}-shm") and _unused.pop(descriptor, ""):
            os.close(descriptor)


def _descriptor(path: str) -> int:
    wanted = os.stat(path)
    for descriptor in list(_unused):
        with suppress(OSError):  # Another thread has just closed it.
            if os.path.samestat(os.fstat(descriptor), wanted) and _unused.pop(descriptor, ""):
                return descriptor
    return os.open(path, os.O_RDONLY)


def _set_lock(descriptor: int, start: int, length: int, *, unlock: bool = False) -> None:
    import fcntl  # Windows has none.

    kind = fcntl.F_UNLCK if unlock else fcntl.F_RDLCK
    request = struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0)
    with suppress(OSError):  # Not every file system has these locks.
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)


def _close_inherited() -> None:
    while _unused:
        os.close(_unused.popitem()[0])


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_close_inherited)
