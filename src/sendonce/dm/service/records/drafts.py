"""Drafts: saved by compare-and-swap, and removed only by their own send or by a delete."""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from sendonce.db import Transaction
from sendonce.dm.service.content import Content, unpack
from sendonce.dm.service.problems import ProblemError, not_found
from sendonce.dm.service.records import conversations, events
from sendonce.dm.service.records.columns import Row, as_time, now_ms, page
from sendonce.dm.service.records.conversations import Conversation
from sendonce.dm.service.shapes import Draft, Page
from sendonce.server import key_was_used


class Saved(Struct):
    """A save's answer without its words. Answers are kept for good, and a draft must not be."""

    address: str
    version: int
    updated_at: datetime


class _Slot(NamedTuple):
    """The place of one account's draft in one conversation, filled or not."""

    version: int = 0
    event: int = 0
    message_key: str | None = None
    draft: Draft | None = None


def find(tx: Transaction, conversation: Conversation) -> Draft | None:
    return _slot(tx, conversation).draft


def get(tx: Transaction, conversation: Conversation) -> Draft:
    if draft := find(tx, conversation):
        return draft
    raise not_found("draft")


def list_for(tx: Transaction, account: str, before: int, limit: int) -> Page[Draft]:
    rows = tx.execute(
        "SELECT event, address, version, updated_at, content FROM dm_drafts"
        " WHERE account = ? AND content IS NOT NULL AND event < ? ORDER BY event DESC LIMIT ?",
        (account, before, limit + 1),
    )
    return page(rows, limit, lambda rows: list(map(_draft, rows)))


def any_holds_file(tx: Transaction, account: str, sha256: str) -> bool:
    sql = "SELECT content FROM dm_drafts WHERE account = ? AND content IS NOT NULL"
    return any(sha256 in unpack(packed).files() for (packed,) in tx.execute(sql, (account,)))


def save(
    tx: Transaction, me: str, address: str, content: Content, based_on: int, message_key: str | None
) -> Saved:
    conversation, slot = _open(tx, me, address)
    if message_key is not None and key_was_used(tx, me, message_key):
        detail = "The message that this draft was for has been sent. Nothing was saved."
        raise ProblemError(409, "draft_sent", detail, draft=slot.draft)
    if based_on != (slot.draft.version if slot.draft else 0):
        raise _conflict(slot)
    updated_at = now_ms()
    event = _write(tx, conversation, slot, updated_at, message_key, content.packed())
    if me not in conversation.members:
        conversations.enter(tx, conversation, me, event)
    return Saved(conversation.address, slot.version + 1, as_time(updated_at))


def delete(tx: Transaction, me: str, address: str, based_on: int | None) -> None:
    conversation, slot = _open(tx, me, address)
    if slot.draft is None:
        return
    if based_on not in (None, slot.version):
        raise _conflict(slot)
    _write(tx, conversation, slot, now_ms(), None, None)
    conversations.leave_if_unused(tx, conversation)


def consume(
    tx: Transaction, conversation: Conversation, sent: Content, key: str, version: int | None
) -> None:
    """Remove the draft if it is this message. The sender's lock is held."""
    slot = _slot(tx, conversation)
    if slot.draft and (
        key == slot.message_key or version == slot.version or slot.draft.equals(sent)
    ):
        _write(tx, conversation, slot, now_ms(), None, None)


def _open(tx: Transaction, me: str, address: str) -> tuple[Conversation, _Slot]:
    events.lock(tx, [me])
    conversation = conversations.get(tx, me, address)
    return conversation, _slot(tx, conversation)


def _slot(tx: Transaction, conversation: Conversation) -> _Slot:
    for version, event, message_key, updated_at, packed in tx.execute(
        "SELECT version, event, message_key, updated_at, content FROM dm_drafts"
        " WHERE account = ? AND address = ?",
        (conversation.me, conversation.address),
    ):
        draft = packed and _draft((conversation.address, version, updated_at, packed))
        return _Slot(version, event, message_key, draft)
    return _Slot()


def _write(
    tx: Transaction,
    conversation: Conversation,
    slot: _Slot,
    updated_at: int,
    message_key: str | None,
    packed: bytes | None,
) -> int:
    """Fill the slot or empty it. Returns the event, which takes the place of the last one."""
    me, address = conversation.me, conversation.address
    event = events.add(tx, me, "draft", address)
    tx.execute("DELETE FROM dm_events WHERE account = ? AND id = ?", (me, slot.event))
    tx.execute(
        "INSERT INTO dm_drafts (account, address, version, event, updated_at, message_key, content)"
        " VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (account, address) DO UPDATE SET"
        " version = excluded.version, event = excluded.event, updated_at = excluded.updated_at,"
        " message_key = excluded.message_key, content = excluded.content",
        (me, address, slot.version + (packed is not None), event, updated_at, message_key, packed),
    )
    return event


def _conflict(slot: _Slot) -> ProblemError:
    now = f"is now at version {slot.version}" if slot.draft else "has been sent or deleted"
    return ProblemError(
        409, "draft_conflict", f"The draft {now}. Nothing changed.", draft=slot.draft
    )


def _draft(row: Row) -> Draft:
    address, version, updated_at, packed = row
    fields = unpack(packed).fields()
    return Draft(**fields, address=address, version=version, updated_at=as_time(updated_at))
