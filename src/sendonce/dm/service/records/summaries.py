"""The conversation list. A page costs four queries, however long the threads are."""

from sendonce.db import Transaction
from sendonce.dm.service.records import accounts, conversations, messages
from sendonce.dm.service.records.columns import Row, page, slots
from sendonce.dm.service.records.conversations import Conversation
from sendonce.dm.service.shapes import Page, Summary


def list_for(tx: Transaction, me: str, before: int, limit: int) -> Page[Summary]:
    def build(rows: list[Row]) -> list[Summary]:
        return _summaries(tx, me, conversations.load_all(tx, me, [row[0] for row in rows]))

    rows = tx.execute(
        "SELECT activity, address FROM dm_members"
        " WHERE account = ? AND activity < ? ORDER BY activity DESC LIMIT ?",
        (me, before, limit + 1),
    )
    return page(rows, limit, build)


def of(tx: Transaction, conversation: Conversation) -> Summary:
    return _summaries(tx, conversation.me, [conversation])[0]


def _summaries(tx: Transaction, me: str, listed: list[Conversation]) -> list[Summary]:
    people = accounts.find_all(tx, {account for each in listed for account in each.participants})
    rows = tx.execute(
        f"SELECT mine.conversation, g.name, d.version, {messages.COLUMNS} FROM dm_members mine"
        " LEFT JOIN dm_groups g ON g.address = mine.address"
        " LEFT JOIN dm_drafts d"
        " ON d.account = mine.account AND d.address = mine.address AND d.content IS NOT NULL"
        " LEFT JOIN dm_messages m ON m.conversation = mine.conversation AND m.seq = mine.last_seq"
        f" WHERE mine.account = ? AND mine.conversation IN ({slots(listed)})",
        (me, *(each.id for each in listed)),
    )
    details = {row[0]: row[1:] for row in rows}

    def summary(conversation: Conversation) -> Summary:
        group_name, draft_version, *last = details.get(conversation.id, (None, None, None))
        receipt = conversation.receipt()
        return Summary(
            address=conversation.address,
            kind="group" if conversation.is_group else "direct",
            name=group_name or people[conversation.address].name,
            participants=[people[account] for account in conversation.participants],
            last_message=messages.from_row(conversation, tuple(last)) if last[0] else None,
            unread_count=receipt.unread_count,
            draft_version=draft_version,
            delivered_seq=receipt.delivered_seq,
            read_seq=receipt.read_seq,
        )

    return list(map(summary, listed))
