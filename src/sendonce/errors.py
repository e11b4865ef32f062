"""Every error that sendonce raises, named for whose fault it is."""

import errno


class SendonceError(Exception):
    """The base of them all."""


class InvalidInputError(SendonceError, ValueError):
    """The caller passed something unusable. Nothing was changed."""


class KeyInUseError(InvalidInputError):
    """The outbox already holds this key, with other content."""


class MisuseError(InvalidInputError, RuntimeError):
    """The program asks for what cannot work. These words quote no data, so they may be logged."""


class NotFoundError(SendonceError, LookupError):
    """The outbox holds no such item."""


class StoreError(SendonceError):
    """The database could not be read or written."""


class DiskFullError(StoreError):
    """There is no room for the write. What was stored before is intact."""


class OutboxFullError(DiskFullError):
    """The store has reached its policy's `max_size`. Nothing was changed."""


class StoreFormatError(StoreError):
    """The file is foreign, damaged or from a newer release. It was left untouched."""


def file_error(what: str, error: OSError) -> StoreError:
    """A failure of the file system, as an error of ours."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DiskFullError(f"There is no room for {what}: {error.strerror}. Nothing was changed.")
    return StoreError(f"Cannot use {what}: {error.strerror}.")
