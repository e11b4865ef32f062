"""An account's events, each with its subject as it stands now."""

from typing import NamedTuple

from sendonce.db import Transaction
from sendonce.dm.service.content import encode_json
from sendonce.dm.service.records import conversations, drafts, events, messages, summaries
from sendonce.dm.service.records.conversations import Conversation

PAGE_SIZE = 50


class Event(NamedTuple):
    id: int
    kind: events.Kind
    data: bytes


def after(tx: Transaction, me: str, last_seen: int) -> list[Event]:
    """A page of them, oldest first."""
    rows = tx.execute(
        "SELECT id, kind, address, seq FROM dm_events WHERE account = ? AND id > ?"
        f" ORDER BY id LIMIT {PAGE_SIZE}",
        (me, last_seen),
    )
    loaded = conversations.load_all(tx, me, list({row[2] for row in rows}))
    by_address = {conversation.address: conversation for conversation in loaded}
    return [
        Event(event, kind, encode_json(_subject(tx, kind, by_address[address], seq)))
        for event, kind, address, seq in rows
    ]


def _subject(tx: Transaction, kind: events.Kind, conversation: Conversation, seq: int) -> object:
    match kind:
        case "message":
            return messages.at(tx, conversation, seq)
        case "receipt":
            return conversation.receipt()
        case "draft":
            return {"address": conversation.address, "draft": drafts.find(tx, conversation)}
        case "conversation":
            return summaries.of(tx, conversation)
