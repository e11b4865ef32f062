"""A large body is stored in parts beside its item, so that a change of state never rewrites it."""

import zlib
from collections.abc import Iterator

from sendonce.errors import NotFoundError
from sendonce.rules.item import Item, checksum_of
from sendonce.stores.base import Store

INLINE_BYTES = 4096  # Up to here, rewriting a body costs less than fetching it apart.
PART_BYTES = 256 * 1024


def split_into_parts(body: bytes) -> list[bytes]:
    return [body[start : start + PART_BYTES] for start in range(0, len(body), PART_BYTES)]


def read_parts(store: Store, item: Item) -> Iterator[bytes]:
    """The whole body, piece by piece. If a piece is missing it raises, and never ends early."""
    if item.body is not None:
        yield item.body
        return
    for number in range(-(-item.size // PART_BYTES)):
        data = store.read_part(item.parts or "", number)
        if data is None:
            raise NotFoundError(f"The body of {item.key} is gone: it was sent or removed.")
        yield data


def has_intact_parts(store: Store, item: Item) -> bool:
    crc = 0
    try:
        for part in read_parts(store, item):
            crc = zlib.crc32(part, crc)
    except NotFoundError:
        return False
    return checksum_of(item, crc) == item.checksum
