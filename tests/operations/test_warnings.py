"""The log's warnings: one for each thing that an operator should know, and nothing private."""

import psycopg
import pytest

from sendonce import Answer, Outbox, Outcome, Policy
from sendonce.outbox import trouble_log
from tests.outbox.helpers import DAY

HOOK = "POST https://example.com/private-path"


def test_each_item_in_trouble_is_logged_once(outbox, send, clock, caplog):
    send.plan("private", Outcome("refused", "private words", Answer(b"private", 422)))
    stuck = outbox.add(HOOK, "private", lane="private", owner="private").key
    old = outbox.add("note", 1, ask_after=1).key
    expired = outbox.add("note", 2, expire_after=1).key
    outbox.add("note", 3, replaces="position")
    outbox.add("note", 4, replaces="position")
    for seconds in (2, 2, 31 * DAY):
        clock.advance(seconds)
        outbox.flush(all_owners=True)
    assert sorted(caplog.messages) == sorted(
        [
            f"Item {stuck} for https://example.com is stuck (refused, HTTP 422).",
            f"Item {old} is in need of confirmation.",
            f"Item {expired} is dropped (expired).",
        ]
    )


def test_a_pause_and_the_return_are_logged_once_each(outbox, send, clock, caplog):
    send.plan(0, *[Outcome.offline("private")] * 3)
    outbox.add_many(HOOK, range(20), lane="a")
    for _ in range(5):
        outbox.flush()
        clock.advance(10)
    assert caplog.messages == [
        "Destination https://example.com is paused (offline).",
        "Destination https://example.com is back.",
    ]


def test_a_flood_is_summarised_and_hides_no_pause(outbox, send, caplog, monkeypatch):
    send.default = "refused"
    outbox.add_many("note", range(300))
    outbox.flush()
    assert len(caplog.messages) == 11
    assert caplog.messages[-1] == "Too many to log one by one. More items stuck (refused): 290."
    send.plan("late", "offline")
    outbox.add(HOOK, "late")
    outbox.flush()
    assert "is paused" in caplog.messages[-1]

    monkeypatch.setattr(trouble_log.time, "monotonic", lambda: float("inf"))
    outbox._events.summarise_log()
    monkeypatch.undo()
    key = outbox.add("note", 1).key
    outbox.flush()
    assert key in caplog.messages[-1]


def test_a_drop_is_not_reported_as_done_before_its_commit(postgres, caplog):
    url, policy = postgres.new_schema(), Policy(max_size=300_000, when_full="drop_oldest")
    with Outbox(url, policy=policy) as outbox, psycopg.connect(url) as connection:
        first = outbox.add("note", "x" * 150_000).key

        def add_and_fail(tx):
            outbox.add("note", "x" * 150_000, using=tx)
            raise ZeroDivisionError

        with pytest.raises(ZeroDivisionError):
            outbox.store.database.transact(add_and_fail)
        outbox.add("note", "x" * 150_000, using=connection)
        connection.rollback()
        outbox.add("note", "x" * 150_000)
    line = f"Item {first} is dropped (no_room)"
    assert caplog.messages == [f"{line}, if the transaction commits.", f"{line}."]
