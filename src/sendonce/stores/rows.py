"""Items and lanes as rows of the tables, and back."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from sendonce.db.base import Row
from sendonce.protocol.target import origin_of
from sendonce.rules.destinations import Pause, destination_name, route_of
from sendonce.rules.item import Delay, Item, Lease
from sendonce.rules.lanes import Lane
from sendonce.rules.status import Status
from sendonce.stores.queries import key_as_text

# No host's name is this long, and PostgreSQL could not index one that is much longer.
MAX_ORIGIN_LENGTH = 300
LANE_COLUMNS = 11

encode = msgspec.msgpack.Encoder().encode
decode_lease = msgspec.msgpack.Decoder(Lease).decode
decode_pause = msgspec.msgpack.Decoder(Pause).decode
_decode_item = msgspec.msgpack.Decoder(Item).decode

_FIELDS = Item.__struct_fields__
_OPTIONAL, _PROGRESS, _COLUMNS = _FIELDS.index("to"), _FIELDS.index("state"), _FIELDS.index("id")
_DEFAULTS = astuple(Item("", 0, 0, None))
_NO_OPTIONS, _NO_PROGRESS = _DEFAULTS[_OPTIONAL:_PROGRESS], _DEFAULTS[_PROGRESS:_COLUMNS]


def is_in_backlog(item: Item) -> bool:
    """Whether it belongs in sendonce_backlog. All others are in sendonce_results."""
    if item.touched or item.ask_by is not None:
        return False
    return astuple(item)[_PROGRESS:_COLUMNS] == _NO_PROGRESS


def stored_status(item: Item) -> Status:
    """Its status as the counters have it, without regard to leases or the clock."""
    return "needs_confirmation" if item.held or item.asked_at is not None else item.state


def backlog_row(item: Item, key: str | bytes) -> Row:
    """Most items use none of the optional fields, and their records leave them out."""
    fields = astuple(item)
    end = _OPTIONAL if fields[_OPTIONAL:_PROGRESS] == _NO_OPTIONS else _PROGRESS
    return item.id, key, item.owner or "", item.lane or "", item.written_at, encode(fields[:end])


def result_row(item: Item, key: str | bytes) -> Row:
    return (
        item.id,
        key,
        item.owner or "",
        item.lane or "",
        item.written_at,
        encode(astuple(item)[:_COLUMNS]),
        stored_status(item),
        *watched_times(item),
        item.sent_at,
    )


def watched_times(item: Item) -> tuple[float | None, float | None]:
    """Its `deadline` and `ages_from`: the times by which the clock can change its status.

    For an item that was found to need confirmation, only the one that caused that is kept.
    """
    if item.state == "sent" or item.held:
        return None, None
    deadline, ages_from = item.key_expires_at, None
    if item.approved_at is None:
        ages_from = item.written_at
        if item.ask_by is not None and (deadline is None or item.ask_by < deadline):
            deadline = item.ask_by
    if item.asked_at is None:
        return deadline, ages_from
    is_past_deadline = deadline is not None and deadline <= item.asked_at
    return (deadline, None) if is_past_deadline else (None, ages_from)


def item_from(row: Row) -> Item:
    """From a row of sendonce_all_items."""
    item_id, key, owner, lane, written_at, record, status = row
    try:
        item = _decode_item(record)
    except (ValueError, TypeError):
        item = _unreadable(status)
    if status is None and not is_in_backlog(item):  # It decodes, but was never written like this.
        item = _unreadable(status)
    return replace(
        item,
        id=item_id,
        key=key_as_text(key),
        owner=owner or None,
        lane=lane or None,
        written_at=written_at,
    )


def _unreadable(status: Any) -> Item:
    """Stands in for a damaged record. It has no body, so a sender will find it not intact."""
    item = Item("(damaged)", 0, 0, None, touched=status is not None)
    if status == "needs_confirmation":
        return replace(item, held=True)
    return replace(item, state=status or "waiting")


@lru_cache(maxsize=1024)
def locate(to: str, kind: str) -> tuple[str, int]:
    """An item's destination and route."""
    return destination_name(to, origin_of(kind)[:MAX_ORIGIN_LENGTH]), route_of(kind)


def lane_row(lane: Lane) -> Row:
    lease, delay = lane.lease, lane.delay
    return (
        *lane.key,
        *lane.position(),
        lane.destination,
        lane.route,
        lane.ready_at,
        delay and delay.started_at,
        delay and delay.ends_at,
        lease and lease.sender,
        lease and encode(lease),
    )


def lane_from(row: Row) -> Lane:
    owner, name, head, next_from, destination, route, ready_at, start, end, _, lease = row
    return Lane(
        (owner, name),
        [] if lease or head is None else [head],
        next_from,
        lease and decode_lease(lease),
        destination,
        route,
        ready_at,
        None if end is None else Delay(start, end),
    )
