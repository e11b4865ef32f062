"""The conversation list. A page costs five queries, however long the threads are."""

from msgspec.structs import asdict

from sendonce.db import Transaction
from sendonce.dm.service.records import accounts, conversations, messages
from sendonce.dm.service.records.columns import Row, page, placeholders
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


def get(tx: Transaction, me: str, address: str) -> Summary:
    return of(tx, conversations.get(tx, me, address))


def of(tx: Transaction, conversation: Conversation) -> Summary:
    return _summaries(tx, conversation.me, [conversation])[0]


def _summaries(tx: Transaction, me: str, listed: list[Conversation]) -> list[Summary]:
    people = accounts.find_all(tx, {account for each in listed for account in each.participants})
    known = [each.address for each in listed]
    drafts = {
        row[0]: row[1:]
        for row in tx.execute(
            "SELECT address, CASE WHEN content IS NOT NULL THEN version END, revision,"
            " (SELECT count(*) FROM dm_displaced_drafts x"
            " WHERE x.account = d.account AND x.address = d.address)"
            f" FROM dm_drafts d WHERE account = ? AND address IN ({placeholders(known)})",
            (me, *known),
        )
    }
    rows = tx.execute(
        f"SELECT mine.conversation, g.name, g.maker, {messages.COLUMNS} FROM dm_members mine"
        " LEFT JOIN dm_groups g ON g.address = mine.address"
        " LEFT JOIN dm_messages m ON m.conversation = mine.conversation AND m.seq = mine.last_seq"
        f" WHERE mine.account = ? AND mine.conversation IN ({placeholders(listed)})",
        (me, *(each.id for each in listed)),
    )
    details = {row[0]: row[1:] for row in rows}

    def summary(conversation: Conversation) -> Summary:
        group_name, maker, *last = details.get(conversation.id, (None, None, None))
        version, revision, displaced = drafts.get(conversation.address, (None, 0, 0))
        return Summary(
            **asdict(conversation.receipt()),
            kind="group" if conversation.is_group else "direct",
            name=group_name or people[conversation.address].name,
            participants=[people[account] for account in conversation.participants],
            maker=maker,
            last_message=messages.from_row(conversation, tuple(last)) if last[0] else None,
            draft_version=version,
            draft_revision=revision,
            displaced_count=displaced,
        )

    return list(map(summary, listed))
