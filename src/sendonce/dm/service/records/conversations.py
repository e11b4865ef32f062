"""Who is in a conversation, and how far each has read."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sendonce.db import Transaction
from sendonce.dm.contract import parse_address
from sendonce.dm.service import addresses
from sendonce.dm.service.problems import bad_field, not_found
from sendonce.dm.service.records import accounts, events
from sendonce.dm.service.records.columns import slots
from sendonce.dm.service.shapes import Receipt, State

MAX_GROUP_SIZE = 100


class Member(NamedTuple):
    account: str
    last_seq: int = 0
    delivered_seq: int = 0
    read_seq: int = 0
    unread: int = 0


class Conversation(NamedTuple):
    """As `me` sees it. A direct one has `members` only for the sides that list it so far."""

    id: str
    me: str
    address: str
    members: dict[str, Member]

    @property
    def is_group(self) -> bool:
        return self.address.startswith(addresses.GROUP)

    @property
    def participants(self) -> list[str]:
        return sorted(self.members if self.is_group else {self.me, self.address})

    @property
    def mine(self) -> Member:
        return self.members.get(self.me) or Member(self.me)

    def address_for(self, account: str) -> str:
        return self.address if self.is_group or account == self.me else self.me

    def progress_of(self, sender: str) -> tuple[int, int]:
        """How far all the others have had this sender's messages delivered, and read them."""
        others = [member for member in self.members.values() if member.account != sender]
        return (
            min((member.delivered_seq for member in others), default=0),
            min((member.read_seq for member in others), default=0),
        )

    def state_of(self, sender: str, seq: int) -> State:
        delivered, read = self.progress_of(sender)
        return "read" if seq <= read else "delivered" if seq <= delivered else "sent"

    def receipt(self) -> Receipt:
        return Receipt(self.address, self.mine.unread, *self.progress_of(self.me))


def load_all(tx: Transaction, me: str, known: Sequence[str]) -> list[Conversation]:
    """For addresses that `me` is known to have."""
    ids = [addresses.conversation_id(me, address) for address in known]
    members: dict[str, dict[str, Member]] = defaultdict(dict)
    for conversation, *member in tx.execute(
        "SELECT conversation, account, last_seq, delivered_seq, read_seq, unread"
        f" FROM dm_members WHERE conversation IN ({slots(ids)})",
        ids,
    ):
        members[conversation][member[0]] = Member(*member)
    return [Conversation(id_, me, at, members[id_]) for id_, at in zip(ids, known, strict=True)]


def get(tx: Transaction, me: str, typed: str) -> Conversation:
    return _load(tx, me, addresses.of_conversation(typed))


def _load(tx: Transaction, me: str, address: str) -> Conversation:
    (conversation,) = load_all(tx, me, [address])
    if me not in conversation.members:
        if conversation.is_group:
            raise not_found(f"group as {address}, or you are not in it")
        accounts.get(tx, address)
    return conversation


def get_locked(tx: Transaction, me: str, typed: str) -> Conversation:
    """For a change that the other members will see."""
    address = addresses.of_conversation(typed)
    is_group = address.startswith(addresses.GROUP)
    events.lock(tx, _load(tx, me, address).members if is_group else {me, address})
    return _load(tx, me, address)


def enter(tx: Transaction, conversation: Conversation, account: str, activity: int) -> None:
    """Put it on that account's list."""
    tx.execute(
        "INSERT INTO dm_members (conversation, account, address, activity) VALUES (?, ?, ?, ?)",
        (conversation.id, account, conversation.address_for(account), activity),
    )


def leave_if_unused(tx: Transaction, conversation: Conversation) -> None:
    """A direct conversation that only a draft had put on the list goes with that draft."""
    if not conversation.is_group:
        tx.execute(
            "DELETE FROM dm_members WHERE conversation = ? AND account = ? AND last_seq = 0",
            (conversation.id, conversation.me),
        )


def create_group(tx: Transaction, me: str, slug: str, name: str | None, typed: list[str]) -> str:
    address = addresses.of_kind(addresses.GROUP, slug, "slug")
    parsed = [parse_address(each) or "" for each in typed]
    members = accounts.find_all(tx, {me, *parsed})
    for number, account in enumerate(parsed):
        if account not in members:
            why = f"there is no account {account}." if account else "an id is like c:ada."
            raise bad_field(f"members[{number}]", why, "unknown_account", 422)
    if len(members) > MAX_GROUP_SIZE:
        raise bad_field("members", f"a group has at most {MAX_GROUP_SIZE}, you included.")
    if not tx.execute(
        "INSERT INTO dm_groups (address, name) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1",
        (address, (name or "").strip() or addresses.last_part(address)),
    ):
        raise bad_field("slug", f"{address} is taken. Choose another.", "id_taken", 409)
    events.lock(tx, members)
    group = Conversation(addresses.conversation_id(me, address), me, address, {})
    for account in members:
        enter(tx, group, account, events.add(tx, account, "conversation", address))
    return address
