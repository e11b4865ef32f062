"""One-time codes: for the first account, an invitation, or a new password."""

import secrets
from typing import Literal

from sendonce.db import Transaction
from sendonce.dm.service.problems import ProblemError
from sendonce.dm.service.records import accounts, tokens
from sendonce.dm.service.records.columns import DAY_MS, as_time, digest, now_ms
from sendonce.dm.service.shapes import CodeMeaning, Invitation

LIFETIME_DAYS = 7

Kind = Literal["first", "invitation", "reset"]


def issue(tx: Transaction, kind: Kind, account: str | None, base_url: str) -> Invitation:
    """`account` is who invites, or whose password it is."""
    code, expires_at = secrets.token_hex(20), now_ms() + LIFETIME_DAYS * DAY_MS
    tx.execute(
        "INSERT INTO dm_codes (hash, kind, account, expires_at) VALUES (?, ?, ?, ?)",
        (digest(code), kind, account, expires_at),
    )
    action = "reset" if kind == "reset" else "join"
    return Invitation(code, f"{base_url.rstrip('/')}/#{action}={code}", as_time(expires_at))


def check(tx: Transaction, code: str, *kinds: Kind) -> CodeMeaning:
    sql = (
        "SELECT kind, account, expires_at FROM dm_codes"
        " WHERE hash = ? AND expires_at > ? AND used_by IS NULL"
    )
    for kind, account, expires_at in tx.execute(sql, (digest(code), now_ms())):
        if kind in kinds and not (kind == "first" and accounts.any_exist(tx)):
            return CodeMeaning(kind, account, as_time(expires_at))
    detail = "This link has been used, has expired or is incomplete. Ask for a new one."
    raise ProblemError(404, "invalid_code", detail, field="code")


def redeem(tx: Transaction, code: str, user: str, *kinds: Kind) -> CodeMeaning:
    """Use it up, for the account `user`."""
    tokens.lock_access(tx)
    meaning = check(tx, code, *kinds)
    tx.execute("UPDATE dm_codes SET used_by = ? WHERE hash = ?", (user, digest(code)))
    tx.execute("DELETE FROM dm_codes WHERE expires_at < ?", (now_ms(),))
    return meaning


def used_by(tx: Transaction, code: str, *kinds: Kind) -> str | None:
    sql = "SELECT used_by, kind FROM dm_codes WHERE hash = ? AND expires_at > ?"
    rows = tx.execute(sql, (digest(code), now_ms()))
    return next((user for user, kind in rows if kind in kinds), None)


def withdraw(tx: Transaction, account: str, kind: Kind) -> None:
    sql = "DELETE FROM dm_codes WHERE account = ? AND kind = ? AND used_by IS NULL"
    tx.execute(sql, (account, kind))
