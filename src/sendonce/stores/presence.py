"""Which senders on this machine live. Each holds a file lock, which dies with its process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sendonce.errors import StoreError


@contextmanager
def held(folder: str, sender: str) -> Iterator[None]:
    from filelock import FileLock  # Slow to import, and only senders need it.

    path = os.path.join(folder, sender)
    lock = FileLock(path, mode=0o600, thread_local=False)
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        for other in os.listdir(folder):
            is_gone(folder, other)
        lock.acquire()
    except OSError as error:
        raise StoreError(f"Cannot use {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            os.remove(path)


def is_gone(folder: str, sender: str) -> bool:
    """Also clears away a dead sender's file."""
    from filelock import FileLock

    path = os.path.join(folder, sender)
    try:
        with FileLock(path, timeout=0, mode=0o600), suppress(OSError):
            os.remove(path)
    except OSError:  # filelock's Timeout is one.
        return False
    return True
