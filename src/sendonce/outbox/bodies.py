"""A large body is stored in parts beside its item, so that a change of state never rewrites it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

from sendonce.errors import NotFoundError, file_error
from sendonce.rules.item import Item
from sendonce.stores import Store, View

INLINE_BYTES = 4096  # Up to here, rewriting a body costs less than fetching it apart.
PART_BYTES = 256 * 1024


def write_parts(view: View, item: Item, body: "bytes | Spool") -> None:
    if item.parts is not None:
        for number, data in enumerate(_split(body) if isinstance(body, bytes) else body):
            view.put_part(item.parts, number, data)


def _split(body: bytes) -> Iterator[bytes]:
    return (body[start : start + PART_BYTES] for start in range(0, len(body), PART_BYTES))


def read_parts(store: Store, item: Item) -> Iterator[bytes]:
    """The whole body, piece by piece. It raises sooner than end early."""
    if item.body is not None:
        yield item.body
        return
    for number in range(-(-item.size // PART_BYTES)):
        data = store.read(partial(_part, item.parts or "", number))
        if data is None:
            raise NotFoundError(f"The body of {item.key} is gone: it was sent or removed.")
        yield data


def _part(name: str, number: int, view: View) -> bytes | None:
    return view.part(name, number)


@contextmanager
def spool() -> Iterator["Spool"]:
    from tempfile import SpooledTemporaryFile  # Slow to import.

    file = SpooledTemporaryFile(max_size=4 * 1024 * 1024)  # noqa: SIM115
    try:
        yield Spool(file)
    finally:
        with suppress(OSError):  # Closing repeats a write that failed, and would hide its error.
            file.close()


class Spool:
    """Pieces put by before an update, so that a slow source never holds the store's lock."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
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
