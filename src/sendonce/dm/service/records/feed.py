"""An account's events, each with its subject as it stands now."""

from typing import NamedTuple

from sendonce.db import Transaction
from sendonce.dm.service.content import encode_json
from sendonce.dm.service.records import conversations, drafts, events, messages, summaries
from sendonce.dm.service.records.conversations import Conversation

PAGE_SIZE = 50
PAGE_BYTES = 64 * 1024  # A stream holds its page for as long as its client does not read.


class Event(NamedTuple):
    id: int
    kind: events.Kind
    data: bytes  # Empty if there is nothing to show for it any more.


def after(tx: Transaction, me: str, last_seen: int) -> tuple[list[Event], bool]:
    """A page of them, oldest first, and whether there may be more."""
    rows = tx.execute(
        "SELECT id, kind, address, seq FROM dm_events WHERE account = ? AND id > ?"
        f" ORDER BY id LIMIT {PAGE_SIZE}",
        (me, last_seen),
    )
    loaded = conversations.load_all(tx, me, list({row[2] for row in rows}))
    by_address = {conversation.address: conversation for conversation in loaded}
    page, size = [], 0
    for event, kind, address, seq in rows:
        subject = _subject(tx, kind, by_address[address], seq)
        page.append(Event(event, kind, b"" if subject is None else encode_json(subject)))
        size += len(page[-1].data)
        if size >= PAGE_BYTES:
            return page, True
    return page, len(page) == PAGE_SIZE


def _subject(tx: Transaction, kind: events.Kind, conversation: Conversation, seq: int) -> object:
    if conversation.was_left:
        return {"address": conversation.address} if kind == "left" else None
    match kind:
        case "left":
            return None  # They have been added again since.
        case "message":
            return messages.at(tx, conversation, seq)
        case "receipt":
            return conversation.receipt()
        case "draft":
            return drafts.state(tx, conversation)
        case "conversation":
            return summaries.of(tx, conversation)
