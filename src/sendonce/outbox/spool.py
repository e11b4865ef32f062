"""A temporary file for what is being added, so that a slow source never holds the store's lock."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from sendonce.errors import file_error


class Spool:
    """Pieces of bytes, which can be read more than once. The first few MiB stay in memory."""

    def __init__(self) -> None:
        from tempfile import SpooledTemporaryFile  # Slow to import.

        self._file = SpooledTemporaryFile(max_size=4 * 1024 * 1024)  # noqa: SIM115
        self._sizes: list[int] = []

    def append(self, piece: bytes) -> None:
        try:
            self._file.write(piece)
            self._file.flush()
        except OSError as error:
            raise file_error("a temporary file", error) from error
        self._sizes.append(len(piece))

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        return map(self._file.read, self._sizes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # Closing repeats a write that failed, and would hide its error.
            self._file.close()
