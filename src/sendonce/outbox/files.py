"""Reading a body that is not JSON, in bounded memory and before the store is locked."""

import hashlib
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from sendonce.errors import InvalidInputError
from sendonce.outbox.spool import Spool
from sendonce.stores.bodies import PART_BYTES

MAX_FILE_BYTES = 100 * 1024 * 1024
# A form may hold a file of the largest size, with its other fields.
MAX_FORM_BYTES = MAX_FILE_BYTES + 8 * 1024 * 1024

FileSource = str | os.PathLike[str] | bytes | IO[bytes]


class Copied(NamedTuple):
    size: int
    crc: int
    digest: bytes


def read_file(source: FileSource) -> Iterator[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    if isinstance(source, str | os.PathLike):
        try:
            with open(source, "rb") as file:
                yield from iter(lambda: file.read(PART_BYTES), b"")
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InvalidInputError(f"Cannot read {os.fspath(source)!r:.300}: {cause}.") from error
    elif hasattr(source, "read") and source.read(0) == b"":
        while piece := source.read(PART_BYTES):
            yield piece
    else:
        raise InvalidInputError("A file is a path, bytes, or a file opened in binary mode.")


def copy(pieces: Iterable[bytes], spool: Spool, boundary: bytes | None = None) -> Copied:
    """Fill `spool` with parts that are all full, but for the last.

    A form gives its `boundary`. That is random, so the digest leaves it out.
    """
    what, most = ("file", MAX_FILE_BYTES) if boundary is None else ("form", MAX_FORM_BYTES)
    digest, crc, size, part = hashlib.sha256(), 0, 0, bytearray()
    for piece in pieces:
        size += len(piece)
        if size > most:
            raise InvalidInputError(f"The {what} is larger than {most >> 20} MiB.")
        digest.update(piece.replace(boundary, b"") if boundary else piece)
        crc = zlib.crc32(piece, crc)
        part += piece
        while len(part) >= PART_BYTES:
            spool.append(bytes(part[:PART_BYTES]))
            del part[:PART_BYTES]
    if part:
        spool.append(bytes(part))
    return Copied(size, crc, digest.digest())
