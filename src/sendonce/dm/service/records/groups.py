"""Making a group, and changing its name and members."""

import re
import secrets
from collections.abc import Collection

from sendonce.db import Transaction
from sendonce.dm.contract import parse_address
from sendonce.dm.service import addresses
from sendonce.dm.service.problems import ProblemError, bad_field, forbidden, not_found
from sendonce.dm.service.records import accounts, conversations, events
from sendonce.dm.service.records.conversations import Conversation

MAX_MEMBERS = 100


def create(tx: Transaction, me: str, slug: str | None, name: str | None, typed: list[str]) -> str:
    """Returns its address."""
    address = addresses.of_kind(addresses.GROUP, _new_slug(name) if slug is None else slug, "slug")
    name = (name or "").strip() or addresses.last_part(address)
    members = {me, *_existing_accounts(tx, typed)}
    _check_size(members)
    is_new = tx.execute(
        "INSERT INTO dm_groups (address, name, maker) VALUES (?, ?, ?)"
        " ON CONFLICT DO NOTHING RETURNING 1",
        (address, name, me),
    )
    (group,) = conversations.load_all(tx, me, [address])
    if is_new:
        events.lock(tx, members)
        _add_to_group(tx, group, members)
    # The same group, made again by its maker, is a repeat after a lost answer.
    elif name_and_maker(tx, address) != (name, me) or set(group.members) != members:
        raise bad_field("slug", f"{address} is taken. Choose another.", "id_taken", 409)
    return address


def rename(tx: Transaction, me: str, address: str, name: str) -> None:
    group = conversations.get_locked(tx, me, _group_address(address))
    if not name.strip():
        raise bad_field("name", "A group needs a name.")
    tx.execute("UPDATE dm_groups SET name = ? WHERE address = ?", (name.strip(), group.address))
    _notify_members(tx, group, group.members)


def add_members(tx: Transaction, me: str, address: str, typed: list[str]) -> None:
    named = _existing_accounts(tx, typed)
    group = conversations.get_locked(tx, me, _group_address(address), also=named)
    if joining := named - group.members.keys():
        _check_size({*group.members, *joining})
        _add_to_group(tx, group, joining)
        _notify_members(tx, group, group.members)


def remove_member(tx: Transaction, me: str, address: str, typed: str) -> None:
    address, account = _group_address(address), parse_address(typed)
    if account is None:
        raise not_found("account. An id is like c:ada")
    if account == me and me not in conversations.load_all(tx, me, [address])[0].members:
        return  # A repeat after a lost answer.
    group = conversations.get_locked(tx, me, address)
    if account != me and name_and_maker(tx, address)[1] != me:
        raise forbidden("Only whoever made this group can remove someone else.")
    if account in group.members:
        sql = "DELETE FROM dm_members WHERE conversation = ? AND account = ?"
        tx.execute(sql, (group.id, account))
        events.add(tx, account, "left", address)
        _notify_members(tx, group, group.members.keys() - {account})


def set_maker(tx: Transaction, address: str, typed: str) -> str:
    """For the operator. Returns the maker's id."""
    maker = accounts.get(tx, typed).id
    group = conversations.get_locked(tx, maker, _group_address(address))
    tx.execute("UPDATE dm_groups SET maker = ? WHERE address = ?", (maker, group.address))
    _notify_members(tx, group, group.members)
    return maker


def _group_address(typed: str) -> str:
    address = parse_address(typed) or ""
    if not address.startswith(addresses.GROUP):
        raise not_found("group. Its address is like g:crew")
    return address


def _new_slug(name: str | None) -> str:
    words = "-".join(re.findall("[a-z0-9]+", (name or "").lower()))[:28].rstrip("-")
    return f"{words or 'group'}-{secrets.token_hex(4)}"


def name_and_maker(tx: Transaction, address: str) -> tuple[str, str | None]:
    ((name, maker),) = tx.execute("SELECT name, maker FROM dm_groups WHERE address = ?", (address,))
    return name, maker


def _existing_accounts(tx: Transaction, typed: list[str]) -> set[str]:
    parsed = [parse_address(each) or "" for each in typed]
    found = accounts.find_all(tx, set(parsed))
    for number, account in enumerate(parsed):
        if account not in found:
            why = f"There is no account {account}." if account else "A member's id is like c:ada."
            raise bad_field(f"members[{number}]", why, "unknown_account", 422)
    return set(found)


def _check_size(members: Collection[str]) -> None:
    if len(members) > MAX_MEMBERS:
        detail = f"A group can have at most {MAX_MEMBERS} members, you included."
        raise ProblemError(409, "group_full", detail, field="members")


def _add_to_group(tx: Transaction, group: Conversation, joining: Collection[str]) -> None:
    for account in joining:
        event = events.add(tx, account, "conversation", group.address)
        conversations.add_to_list(tx, group, account, event)


def _notify_members(tx: Transaction, group: Conversation, members: Collection[str]) -> None:
    for account in members:
        events.add(tx, account, "conversation", group.address)
