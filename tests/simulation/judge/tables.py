"""What the judge reads from the store's tables, with none of the store's code."""

from typing import NamedTuple
from uuid import UUID

import msgspec


class Lease(NamedTuple):
    token: str
    sender: str
    started_at: float
    renewed_at: float
    lapses_at: float


def leases(tx):
    """By the id of each leased item."""
    found = {}
    for (stored,) in tx.execute("SELECT lease FROM sendonce_lanes WHERE sender IS NOT NULL"):
        *fields, items, _bundle = msgspec.msgpack.decode(stored)
        found |= dict.fromkeys(items, Lease(*fields))
    return found


def is_sent(tx, item_id):
    return tx.execute("SELECT status FROM sendonce_results WHERE id = ?", (item_id,)) == [("sent",)]


def is_for_server(request):
    """A round also leases sent items, to call `on_sent` with them."""
    return request.items[0].state != "sent"


def ready_heads(tx):
    """The key of the head of each lane that is ready to be sent."""
    sql = """
        SELECT (SELECT key FROM sendonce_all_items WHERE id = head AND status IS NOT 'sent')
        FROM sendonce_lanes WHERE ready_at IS NOT NULL
    """
    return [_key(key) for (key,) in tx.execute(sql) if key]


def statuses(tx):
    """By key, as they were when each row was written. None for an item in the backlog."""
    rows = tx.execute("SELECT key, status FROM sendonce_all_items")
    return {_key(key): status for key, status in rows}


def statuses_of_unleased(tx):
    leased, rows = leases(tx), tx.execute("SELECT id, key, status FROM sendonce_all_items")
    return {_key(key): status for item_id, key, status in rows if item_id not in leased}


def size(tx):
    """The bytes in use. The file itself is shared with earlier histories."""
    sql = """
        SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size
    """
    return tx.execute(sql)[0][0]


def _key(stored):
    return stored if isinstance(stored, str) else str(UUID(bytes=stored))
