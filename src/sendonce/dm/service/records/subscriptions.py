"""Browsers' push subscriptions. Each belongs to one session, and its row goes with that."""

from typing import NamedTuple

from sendonce.db import Transaction
from sendonce.dm.service.records.columns import now_ms

# A message costs an encryption for each. Past this many, an account's oldest one ends.
MAX_PER_ACCOUNT = 20

_OF_MEMBERS = (
    "SELECT s.id, s.account, s.endpoint, s.public_key, s.auth_secret, s.site FROM dm_members m"
    " JOIN dm_push_subscriptions s ON s.account = m.account JOIN dm_tokens t ON t.hash = s.token"
    " WHERE m.conversation = ? AND (t.expires_at IS NULL OR t.expires_at > ?)"
)


class Subscription(NamedTuple):
    id: str
    account: str
    endpoint: str
    public_key: bytes
    auth_secret: bytes
    site: str


def put(tx: Transaction, token_hash: bytes, new: Subscription) -> None:
    """A browser has one endpoint, so this ends one that an earlier sign-in there has left.

    The caller holds `tokens.lock_access`.
    """
    if tx.execute(
        "SELECT 1 FROM dm_push_subscriptions"
        " WHERE token = ? AND endpoint = ? AND public_key = ? AND auth_secret = ?",
        (token_hash, new.endpoint, new.public_key, new.auth_secret),
    ):
        return  # It keeps its id, and so the pushes that wait for it.
    sql = "DELETE FROM dm_push_subscriptions WHERE token = ? OR endpoint = ?"
    tx.execute(sql, (token_hash, new.endpoint))
    tx.execute(
        "DELETE FROM dm_push_subscriptions WHERE account = ? AND id NOT IN"
        " (SELECT id FROM dm_push_subscriptions WHERE account = ? ORDER BY id DESC LIMIT ?)",
        (new.account, new.account, MAX_PER_ACCOUNT - 1),
    )
    tx.execute(
        "INSERT INTO dm_push_subscriptions"
        " (token, id, account, endpoint, public_key, auth_secret, site)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        (token_hash, *new),
    )


def endpoint_of(tx: Transaction, token_hash: bytes) -> str | None:
    rows = tx.execute("SELECT endpoint FROM dm_push_subscriptions WHERE token = ?", (token_hash,))
    return rows[0][0] if rows else None


def of_recipients(tx: Transaction, conversation: str, sender: str) -> list[Subscription]:
    rows = tx.execute(f"{_OF_MEMBERS} AND m.account != ?", (conversation, now_ms(), sender))
    return list(map(Subscription._make, rows))


def find(tx: Transaction, conversation: str, subscription: str) -> Subscription | None:
    """None if it has ended, or if its account is no longer in that conversation."""
    rows = tx.execute(f"{_OF_MEMBERS} AND s.id = ?", (conversation, now_ms(), subscription))
    return Subscription(*rows[0]) if rows else None


def end(tx: Transaction, subscription: str) -> None:
    tx.execute("DELETE FROM dm_push_subscriptions WHERE id = ?", (subscription,))


def end_for_session(tx: Transaction, token_hash: bytes) -> None:
    tx.execute("DELETE FROM dm_push_subscriptions WHERE token = ?", (token_hash,))
