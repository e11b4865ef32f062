"""What was added, as users' code sees it in an item and in an attempt."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from sendonce.rules import references
from sendonce.rules.item import Headers, Item
from sendonce.stores.base import Store
from sendonce.stores.bodies import read_parts


class Content:
    """Has `key`, `kind`, `owner` and `lane` too. Each read of a property gives a fresh copy."""

    def __init__(self, item: Item, store: Store) -> None:
        self._item = item
        self._store = store
        self.key = item.key
        self.kind = references.kind_of(item) if item.refs else item.kind
        self.owner = item.owner
        self.lane = item.lane

    @property
    def to(self) -> str | None:
        """The name of its destination in `send={...}`, if it was given one."""
        return self._item.to or None

    @property
    def payload(self) -> Any:
        """None for a file or a form, and once it is sent. One over 4 KiB is read from the store."""
        item = self._item
        if self.is_file or not (item.body or item.parts):
            return None
        return references.payload_of(item, b"".join(read_parts(self._store, item)))

    @property
    def meta(self) -> Any:
        """The JSON of your own that it was added with."""
        return self._item.meta and msgspec.json.decode(self._item.meta)

    @property
    def is_file(self) -> bool:
        """Its body is not JSON: it is a `Form`, or was added with `add_file`."""
        return self._item.content_type is not None

    @property
    def content_type(self) -> str:
        """The media type of the body."""
        return self._item.content_type or "application/json"

    @property
    def size(self) -> int:
        """The size of the body, in bytes."""
        return self._item.size

    @property
    def headers(self) -> dict[str, str]:
        """The headers that it was added with, with their names in lower case."""
        return Headers(self._item.headers or ())

    @property
    def written_at(self) -> datetime:
        """When it was added, unless another time was given."""
        return datetime.fromtimestamp(self._item.written_at, UTC)
