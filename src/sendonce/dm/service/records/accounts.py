"""People, agents and custody."""

from collections.abc import Collection

from msgspec.structs import asdict

from sendonce.db import Transaction
from sendonce.dm.contract import parse_address
from sendonce.dm.service import addresses
from sendonce.dm.service.problems import bad_field, forbidden, not_found
from sendonce.dm.service.records.columns import Row, page, placeholders
from sendonce.dm.service.shapes import Account, Me, Page


def create(
    tx: Transaction, account: str, name: str | None = None, custodian: str | None = None
) -> Account:
    name = (name or "").strip() or addresses.last_part(account)
    rows = tx.execute(
        "INSERT INTO dm_accounts (id, name, folded_name, custodian) VALUES (?, ?, ?, ?)"
        " ON CONFLICT DO NOTHING RETURNING id, name, custodian",
        (account, name, name.casefold(), custodian),
    )
    if not rows:
        raise bad_field("id", f"{account} is taken. Choose another.", "id_taken", 409)
    return _accounts(rows)[0]


def any_exist(tx: Transaction) -> bool:
    return bool(tx.execute("SELECT 1 FROM dm_accounts LIMIT 1"))


def find_all(tx: Transaction, ids: Collection[str]) -> dict[str, Account]:
    sql = f"SELECT id, name, custodian FROM dm_accounts WHERE id IN ({placeholders(ids)})"
    return {account.id: account for account in _accounts(tx.execute(sql, list(ids)))}


def get(tx: Transaction, typed: str) -> Account:
    account = parse_address(typed)
    if account and (found := find_all(tx, [account])):
        return found[account]
    raise not_found(f"account as {account}" if account else "account. An id is like c:ada")


def me(tx: Transaction, account: str) -> Me:
    ((inviter,),) = tx.execute("SELECT invited_by FROM dm_accounts WHERE id = ?", (account,))
    found = find_all(tx, {account, inviter or account})
    return Me(**asdict(found[account]), invited_by=found.get(inviter))


def set_inviter(tx: Transaction, account: str, inviter: str | None) -> None:
    tx.execute("UPDATE dm_accounts SET invited_by = ? WHERE id = ?", (inviter, account))


def search(tx: Transaction, words: str, cursor: str, limit: int) -> Page[Account]:
    literal = words.strip().casefold().replace("!", "!!").replace("%", "!%").replace("_", "!_")
    condition = "(id LIKE ? ESCAPE '!' OR folded_name LIKE ? ESCAPE '!')"
    return _list(tx, condition, [f"%{literal}%"] * 2, cursor, limit)


def agents_of(tx: Transaction, custodian: str, cursor: str, limit: int) -> Page[Account]:
    return _list(tx, "custodian = ?", [custodian], cursor, limit)


def self_or_agent(tx: Transaction, me: str, typed: str | None) -> str:
    """Whom `?for=` names, if `me` may act for them."""
    if typed is None:
        return me
    account = parse_address(typed) or ""
    sql = "SELECT 1 FROM dm_accounts WHERE id = ? AND custodian = ?"
    if account != me and not tx.execute(sql, (account, me)):
        raise not_found("agent in your custody")
    return account


def require_person(me: str) -> str:
    if not me.startswith(addresses.PERSON):
        raise forbidden("Only a person may do this. Ask the agent's custodian.")
    return me


def password_hash(tx: Transaction, account: str) -> str | None:
    rows = tx.execute("SELECT password_hash FROM dm_accounts WHERE id = ?", (account,))
    return rows[0][0] if rows else None


def set_password_hash(tx: Transaction, account: str, hashed: str | None) -> None:
    """The caller holds `tokens.lock_access`."""
    tx.execute("UPDATE dm_accounts SET password_hash = ? WHERE id = ?", (hashed, account))


def _list(
    tx: Transaction, condition: str, values: list[str], cursor: str, limit: int
) -> Page[Account]:
    rows = tx.execute(
        "SELECT id, id, name, custodian FROM dm_accounts"
        f" WHERE {condition} AND id > ? ORDER BY id LIMIT ?",
        (*values, cursor, limit + 1),
    )
    return page(rows, limit, _accounts)


def _accounts(rows: list[Row]) -> list[Account]:
    return [
        Account(account, "agent" if custodian else "person", name, custodian)
        for account, name, custodian in rows
    ]
