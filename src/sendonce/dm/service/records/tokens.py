"""Tokens and browser sessions. Only their hashes are kept."""

import secrets

from sendonce.db import Transaction
from sendonce.dm.service.problems import ProblemError, not_found
from sendonce.dm.service.records.columns import DAY_MS, Row, as_time, digest, new_id, now_ms, page
from sendonce.dm.service.shapes import NewToken, Page, Token

SESSION_DAYS = 180


def create(
    tx: Transaction, account: str, name: str | None = None, expires_at: int | None = None
) -> NewToken:
    secret, now = "dm_" + secrets.token_urlsafe(32), now_ms()
    token_id, name = new_id(), (name or "").strip()
    tx.execute(
        "INSERT INTO dm_tokens (hash, id, account, name, created_at, expires_at)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        (digest(secret), token_id, account, name, now, expires_at),
    )
    return NewToken(token_id, account, name, as_time(now), secret)


def start_session(tx: Transaction, account: str) -> str:
    tx.execute("DELETE FROM dm_tokens WHERE account = ? AND expires_at < ?", (account, now_ms()))
    return create(tx, account, expires_at=now_ms() + SESSION_DAYS * DAY_MS).token


def account_of(tx: Transaction, hashed: bytes) -> str:
    sql = "SELECT account FROM dm_tokens WHERE hash = ? AND (expires_at IS NULL OR expires_at > ?)"
    for (account,) in tx.execute(sql, (hashed, now_ms())):
        return str(account)
    raise ProblemError(
        401, "unauthenticated", "This sign-in has ended or is unknown. Sign in again."
    )


def lock_access(tx: Transaction) -> None:
    """Held to give or take away a way in, so that none is made from one that is being revoked."""
    tx.lock("dm access")


def account_of_locked(tx: Transaction, hashed: bytes) -> str:
    """For a request that makes another way in."""
    lock_access(tx)
    return account_of(tx, hashed)


def list_for(tx: Transaction, account: str, cursor: str, limit: int) -> Page[Token]:
    def build(rows: list[Row]) -> list[Token]:
        return [Token(token, account, name, as_time(made)) for token, name, made in rows]

    rows = tx.execute(
        "SELECT id, id, name, created_at FROM dm_tokens"
        " WHERE account = ? AND expires_at IS NULL AND (id < ? OR ? = '')"
        " ORDER BY id DESC LIMIT ?",
        (account, cursor, cursor, limit + 1),
    )
    return page(rows, limit, build)


def revoke(tx: Transaction, me: str, token_id: str) -> None:
    """One of `me`'s own, or of an agent in their custody."""
    sql = (
        "DELETE FROM dm_tokens WHERE id = ?"
        " AND account IN (SELECT id FROM dm_accounts WHERE id = ? OR custodian = ?) RETURNING id"
    )
    if not token_id.isalnum() or not tx.execute(sql, (token_id, me, me)):
        raise not_found("token")


def end(tx: Transaction, hashed: bytes) -> None:
    tx.execute("DELETE FROM dm_tokens WHERE hash = ?", (hashed,))


def end_sessions(tx: Transaction, account: str, but: bytes = b"") -> None:
    sql = "DELETE FROM dm_tokens WHERE account = ? AND expires_at IS NOT NULL AND hash != ?"
    tx.execute(sql, (account, but))


def end_all(tx: Transaction, account: str) -> int:
    return len(tx.execute("DELETE FROM dm_tokens WHERE account = ? RETURNING id", (account,)))
