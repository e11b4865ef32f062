"""The updates that add items."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from sendonce.db.base import Failure
from sendonce.errors import InvalidInputError, KeyInUseError, StoreError
from sendonce.outbox.bodies import PART_BYTES, Spool, spool, write_parts
from sendonce.outbox.item_view import ItemView, Surroundings
from sendonce.outbox.ledger import Ledger
from sendonce.outbox.listing import unsent_of
from sendonce.outbox.new_items import AddOptions, Decide, checked_name, with_file, with_payload
from sendonce.outbox.queue import Queue
from sendonce.protocol.headers import checked_headers
from sendonce.rules.item import Item

MAX_FILE_BYTES = 100 * 1024 * 1024
_GROUP_ITEMS = 1000
_GROUP_BYTES = 1024 * 1024

FileSource = str | os.PathLike[str] | bytes | IO[bytes]
LaneOf = Callable[[Any], str | None]
# An item, and its body if that is to be stored in parts.
_Group = list[tuple[Item, bytes]]


def add(queue: Queue, item: Item, large_body: bytes, options: AddOptions) -> ItemView:
    if is_plain(queue, item, options):
        queue.store.append([item])
        return appended(queue, item)
    update = partial(_add, item=item, parts=large_body, decide=options.get("decide"))
    return queue.update(update, options.get("using"))


def add_each(
    queue: Queue, calls: Sequence[tuple[Item, bytes, AddOptions]]
) -> list[ItemView | Failure]:
    """Several adds in one update, in order. One that is refused has written nothing."""
    if all(is_plain(queue, item, options) for item, _, options in calls):
        queue.store.append([item for item, _, _ in calls])
        return [appended(queue, item) for item, _, _ in calls]

    def try_to_add(
        ledger: Ledger, item: Item, large_body: bytes, options: AddOptions
    ) -> ItemView | Failure:
        try:
            admitted = _admit(ledger, item, options.get("decide"))
        except StoreError:
            raise
        except Exception as error:
            return Failure(error)
        return _store(ledger, admitted, large_body)

    return queue.update(lambda ledger: [try_to_add(ledger, *call) for call in calls])


def is_plain(queue: Queue, item: Item, options: AddOptions) -> bool:
    """It can be added without a look at the queue."""
    is_special = item.key_given or item.parts or queue.listeners
    return not is_special and options.get("decide") is None and options.get("using") is None


def appended(queue: Queue, item: Item) -> ItemView:
    """What to return for a plain add. Its surroundings are read only if someone asks."""

    def look(ledger: Ledger) -> Surroundings:
        stored = ledger.find(item.key, item.owner)
        return (None, None) if stored is None else ledger.surroundings(stored)

    queue.tell()
    assert item.turn_at is not None  # A new item has the turn since the moment it was made.
    return ItemView(item, queue.store, item.turn_at, queue.policy, partial(queue.read, look))


def add_file(
    queue: Queue, blank: Item, source: FileSource, content_type: str, options: AddOptions
) -> ItemView:
    content_type = checked_headers({"content-type": content_type})["content-type"]
    with spool() as parts:
        digest, size = hashlib.sha256(), 0
        for part in _read_file(source):
            size += len(part)
            if size > MAX_FILE_BYTES:
                raise InvalidInputError(f"The file is larger than {MAX_FILE_BYTES >> 20} MiB.")
            digest.update(part)
            parts.append(part)
        item = with_file(blank, content_type, size, digest.digest())
        update = partial(_add, item=item, parts=parts, decide=options.get("decide"))
        return queue.update(update, options.get("using"))


def add_many(
    queue: Queue, blank: Item, payloads: Iterable[object], lane_of: LaneOf | None, using: object
) -> int:
    if not isinstance(payloads, Iterable) or isinstance(payloads, str | bytes | dict):
        raise InvalidInputError(f"add_many takes several payloads; got {type(payloads).__name__}.")
    with spool() as groups:
        for group in _grouped(blank, payloads, lane_of):
            groups.append(msgspec.msgpack.encode(group))
        # Listeners hear of them group by group afterwards, so that memory stays bounded.
        tell_at_commit = using is not None and bool(queue.listeners)
        count = queue.update(partial(_add_groups, groups, tell_at_commit), using)
        if using is None and queue.listeners:
            with suppress(StoreError):  # They are stored, so the caller must hear of no failure.
                for group in _unpacked(groups):
                    queue.update(partial(_announce, group))
        queue.tell()
        return count


def _add(ledger: Ledger, item: Item, parts: bytes | Spool, decide: Decide | None) -> ItemView:
    return _store(ledger, _admit(ledger, item, decide), parts)


def _admit(ledger: Ledger, item: Item, decide: Decide | None) -> Item | ItemView:
    """The item to store, or the stored one that takes its place. It writes nothing."""
    view, owner = ledger.view, item.owner or ""
    if item.key_given:
        for held in view.guard(owner, item.key) or view.scan("key", [(item.key, owner)], 1):
            if held.digest != item.digest:
                raise KeyInUseError(f"The outbox already holds {item.key}, with other content.")
            return ledger.show(held)
    if decide is not None:
        if not callable(decide):
            raise InvalidInputError(f"decide must be a function; got {type(decide).__name__}.")
        arriving = view.guard(owner)  # First, since an item moves from there to the indexes.
        by_key = {each.key: each for each in (*unsent_of(ledger, owner), *arriving)}
        unsent = [ledger.show(each) for each in by_key.values()]
        verdict = decide(list(unsent))
        if verdict == "hold":
            item = replace(item, held=True)
        elif isinstance(verdict, ItemView) and verdict in unsent:
            return verdict
        elif verdict is not None:
            raise InvalidInputError('decide must return one of its items, "hold" or None.')
    return item


def _store(ledger: Ledger, item: Item | ItemView, parts: bytes | Spool) -> ItemView:
    if isinstance(item, ItemView):
        return item
    [item] = ledger.view.add([item])
    write_parts(ledger.view, item, parts)
    ledger.changes.append((None, item))
    return ledger.show(item)


def _grouped(blank: Item, payloads: Iterable[object], lane_of: LaneOf | None) -> Iterator[_Group]:
    group: _Group = []
    size = 0
    for number, payload in enumerate(payloads):
        try:
            if lane_of is not None:
                lane = lane_of(payload)
                blank = replace(blank, lane=None if lane is None else checked_name("lane", lane))
            group.append(with_payload(blank, payload))
        except InvalidInputError as error:
            raise InvalidInputError(f"At index {number}: {error}") from None
        size += group[-1][0].size
        if len(group) == _GROUP_ITEMS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    yield group


def _unpacked(groups: Spool) -> Iterator[_Group]:
    return map(msgspec.msgpack.Decoder(_Group).decode, groups)


def _add_groups(groups: Spool, record_changes: bool, ledger: Ledger) -> int:
    count = 0
    for group in _unpacked(groups):
        added = ledger.view.add([item for item, _ in group])
        for item, body in group:
            if body:
                write_parts(ledger.view, item, body)
        if record_changes:
            ledger.changes += [(None, item) for item in added]
        count += len(group)
    return count


def _announce(group: _Group, ledger: Ledger) -> None:
    keys = [(item.key, item.owner or "") for item, _ in group]
    ledger.changes += [(None, item) for item in ledger.view.scan("key", keys, 1)]


def _read_file(source: FileSource) -> Iterator[bytes]:
    """Parts that are all full, but for the last."""
    if isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    if isinstance(source, str | os.PathLike):
        try:
            with open(source, "rb") as file:
                yield from _read_file(file)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InvalidInputError(f"Cannot read {os.fspath(source)!r:.300}: {cause}.") from error
    elif hasattr(source, "read") and source.read(0) == b"":
        while part := source.read(PART_BYTES):
            while len(part) < PART_BYTES and (more := source.read(PART_BYTES - len(part))):
                part += more
            yield part
    else:
        raise InvalidInputError("A file is a path, bytes, or a file opened in binary mode.")
