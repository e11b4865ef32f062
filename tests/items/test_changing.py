"""`replaces`, `edit`, `discard_many` and `cancel(using=)`."""

import threading

import psycopg
import pytest

from sendonce import Form, InvalidInputError, Outbox, Outcome, Policy
from tests.outbox.helpers import PATIENCE, Gate, statuses
from tests.support.servers import eventually


def test_replacing_drops_the_untouched_items_of_that_name_owner_and_lane(outbox, send):
    heard = []
    outbox.subscribe(lambda item: heard.append((item.key, item.status, item.reason)))
    first = outbox.add("title", "old", lane="a", replaces="title")
    outbox.add("note", "note", lane="a", replaces="note")
    outbox.add("title", "other lane", lane="b", replaces="title")
    outbox.add("title", "ann's", lane="a", owner="ann", replaces="title")
    for number in range(20):
        outbox.add("title", number, lane="a", replaces="title")
    assert (first.key, "dropped", "replaced") in heard and outbox.counts()["dropped"] == 20
    outbox.flush(all_owners=True)
    assert sorted(map(str, send.arrived)) == ["19", "ann's", "note", "other lane"]
    assert send.arrived.index("note") < send.arrived.index(19)


def test_items_without_a_lane_replace_each_other(outbox, send):
    for number in range(3):
        outbox.add("position", number, replaces="position")
    outbox.flush()
    assert send.arrived == [2]


def test_one_that_may_have_left_still_goes_first(outbox, send, threads):
    send.plan(1, gate := Gate("no_answer"))
    outbox.add("title", 1, lane="a", replaces="title")
    flushing = threads.submit(outbox.flush)
    gate.wait_until_reached()
    outbox.add("title", 2, lane="a", replaces="title")
    gate.open()
    flushing.result()
    outbox.add("title", 3, lane="a", replaces="title")
    outbox.wake()
    outbox.flush()
    assert send.tried == [1, 1, 3]


def test_an_add_that_stores_nothing_replaces_nothing(outbox, store):
    outbox.add("title", 1, lane="a", key="my-own-key", replaces="title")
    outbox.add("title", 2, lane="a", replaces="title")
    outbox.add("title", 1, lane="a", key="my-own-key", replaces="title")
    outbox.add("title", 3, lane="a", replaces="title", decide=lambda items: items[0])

    def undone(tx):
        outbox.add("title", 4, lane="a", replaces="title", using=tx)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        store.database.transact(undone)
    assert statuses(outbox) == ["waiting", "waiting"]


@pytest.mark.parametrize("old", ["small", "x" * 300_000], ids=len)
@pytest.mark.parametrize("new", ["new", "y" * 300_000], ids=len)
def test_an_edit_keeps_its_place_and_its_key(outbox, send, store, old, new):
    key = outbox.add("note", old, lane="a", meta=7).key
    outbox.add("note", "next", lane="a")
    assert outbox.edit(key, new).key == key
    assert (outbox.get(key).payload, outbox.get(key).meta) == (new, 7)
    outbox.flush()
    assert send.arrived == [new, "next"]
    assert not store.database.read(lambda tx: tx.execute("SELECT 1 FROM sendonce_parts"))


def test_a_refused_item_goes_again_under_its_key_once_edited(outbox, send):
    send.plan("wrong", Outcome.refused("No"))
    key = outbox.add("note", "wrong", lane="a").key
    outbox.add("note", "next", lane="a")
    outbox.flush()
    assert outbox.edit(key, "rihgt").ok and outbox.edit(key, Form(text="right")).ok
    outbox.flush()
    assert send.arrived == [b"text=right", "next"]
    assert [attempt.key for attempt in send.attempts[:2]] == [key, key]
    assert outbox.edit(key, "late").reason == "sent"


@pytest.mark.parametrize("outcomes", [["no_answer"], ["unclear"], ["refused", "no_answer"]])
def test_an_item_that_may_have_arrived_cannot_be_edited(outbox, send, outcomes):
    send.plan(1, *outcomes)
    key = outbox.add("note", 1).key
    for _ in outcomes:
        outbox.retry(key)
        outbox.flush()
    assert outbox.edit(key, 2).reason == "in_flight" and outbox.get(key).payload == 1


def test_a_bad_edit_changes_nothing(outbox):
    key = outbox.add("note", 1).key
    with pytest.raises(InvalidInputError, match="of type set"):
        outbox.edit(key, {1})
    assert outbox.get(key).payload == 1 and outbox.edit("no-such-key", 1).reason == "not_found"


def test_discard_many(outbox):
    keys = [outbox.add("note", number, lane="a").key for number in range(3)]
    results = outbox.discard_many([keys[0], "no-such-key", keys[2]])
    assert [each.reason for each in results] == [None, "not_found", None]
    assert [item.key for item in outbox.items()] == [keys[1]]


def test_cancel_shares_the_fate_of_its_transaction(outbox, store):
    key = outbox.add("reminder", 1, not_before=60).key

    def refund(tx, fails):
        assert outbox.cancel(key, using=tx).ok
        if fails:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        store.database.transact(lambda tx: refund(tx, True))
    assert outbox.get(key).status == "waiting"
    store.database.transact(lambda tx: refund(tx, False))
    assert outbox.get(key) is None


@pytest.mark.parametrize("commits", [True, False])
def test_an_open_transaction_that_cancels_holds_up_only_that_lane(postgres, send, commits):
    url = postgres.new_schema()
    with Outbox(url, send) as outbox, psycopg.connect(url) as connection:
        unseen = outbox.add("note", "in a lane that has no row yet", lane="new")
        assert outbox.cancel(unseen.key, using=connection).ok
        send.plan("first", gate := Gate())
        first = outbox.add("note", "first", lane="busy")
        second = outbox.add("note", "second", lane="busy")
        third = outbox.add("note", "third", lane="busy")
        with outbox.running():
            gate.wait_until_reached()
            assert outbox.cancel(first.key, using=connection).reason == "in_flight"
            assert outbox.cancel(second.key, using=connection).ok
            gate.open()
            for number in range(3):
                assert outbox.wait(outbox.add("note", number).key, PATIENCE).status == "sent"
            connection.commit() if commits else connection.rollback()
            assert outbox.wait(third.key, PATIENCE).status == "sent"
            assert commits or outbox.wait(unseen.key, PATIENCE).status == "sent"
    assert send.tried.count("first") == 1 and ("second" in send.tried) != commits
    assert len(send.tried) == (5 if commits else 7)


def test_wake_goes_past_a_lane_that_a_transaction_holds(postgres, send):
    url, send.default = postgres.new_schema(), "retry"
    with (
        Outbox(url, send, Policy(retry_delays=[600])) as outbox,
        psycopg.connect(url) as connection,
    ):
        keys = [outbox.add("note", lane, lane=lane).key for lane in "abb"]
        outbox.flush()
        assert outbox.cancel(keys[2], using=connection).ok
        send.default = "sent"
        outbox.wake()
        outbox.flush()
        assert send.arrived == ["a"]


def test_a_sender_that_stops_waits_to_record_a_success_in_such_a_lane(postgres, send):
    url = postgres.new_schema()
    with Outbox(url, send) as outbox, psycopg.connect(url) as connection:
        send.plan("first", gate := Gate())
        first, second = (outbox.add("note", each, lane="a") for each in ("first", "second"))
        with outbox.running(grace=PATIENCE):
            gate.wait_until_reached()
            assert outbox.cancel(second.key, using=connection).ok
            gate.open()
            eventually(lambda: outbox.store._held)
            threading.Timer(0.2, connection.commit).start()  # It ends well however late this is.
        assert outbox.get(first.key).status == "sent"
