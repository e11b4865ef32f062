"""Which senders on this machine live. Each holds a file lock, which dies with its process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from sendonce.db.sqlite import fork
from sendonce.errors import file_error

if TYPE_CHECKING:
    from filelock import BaseFileLock


@cache
def _lock_class() -> "type[BaseFileLock]":
    from filelock import FileLock  # Slow to import, and only senders need it.

    fork.pause_first()  # A fork locks filelock, which `is_gone` uses in a transaction.
    return FileLock


@contextmanager
def held(folder: str, sender: str) -> Iterator[None]:
    """Another sender may sweep the new file away before it is locked. filelock sees that the
    file it locked has no name any more, and makes another.
    """
    path = os.path.join(folder, sender)
    lock = _lock_class()(path, mode=0o600, thread_local=False)
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        for other in os.listdir(folder):
            is_gone(folder, other)
        lock.acquire()
    except OSError as error:
        raise file_error(folder, error) from error
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            os.remove(path)


def is_gone(folder: str, sender: str) -> bool:
    """Also clears away a dead sender's file."""
    path = os.path.join(folder, sender)
    try:
        with _lock_class()(path, timeout=0, mode=0o600), suppress(OSError):
            os.remove(path)
    except OSError:  # filelock's Timeout is one.
        return False
    return True
