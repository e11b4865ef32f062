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
        *fields, items = msgspec.msgpack.decode(stored)
        found |= dict.fromkeys(items, Lease(*fields))
    return found


def is_sent(tx, item_id):
    return tx.execute("SELECT status FROM sendonce_results WHERE id = ?", (item_id,)) == [("sent",)]


def ready_heads(tx):
    """The key of the head of each ready lane."""
    sql = """
        SELECT (SELECT key FROM sendonce_all_items WHERE id = head)
        FROM sendonce_lanes WHERE ready_at IS NOT NULL
    """
    return [key if isinstance(key, str) else str(UUID(bytes=key)) for (key,) in tx.execute(sql)]
