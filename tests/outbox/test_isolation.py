"""Trouble in one place, which must not spread to the rest of a program or to other senders."""

import sys
import threading
from collections import Counter

import psycopg
import pytest

from sendonce import BatchLimit, KeyInUseError, MemoryStore, MisuseError, Outbox, Policy
from sendonce.db import connect
from sendonce.rules.capacity import MIN_TOTAL, Capacity
from sendonce.stores.base import Context, Limits, Plan
from tests.outbox.helpers import PATIENCE
from tests.support.servers import eventually


def test_a_listener_that_exits_stops_no_sender(outbox, caplog):
    outbox.add_many("note", [1, 2], lane="a")
    outbox.subscribe(lambda item: sys.exit())
    assert outbox.flush().sent == 2
    assert "A listener raised with SystemExit" in caplog.text


def test_a_flush_inside_a_transaction_is_refused_instead_of_waiting_for_ever(outbox):
    with pytest.raises(MisuseError, match="after the commit"):
        outbox.store.database.transact(lambda tx: outbox.flush())
    with pytest.raises(MisuseError, match="after the commit"):
        outbox.add("note", 1, decide=lambda items: outbox.flush())


def test_owners_whose_batches_must_wait_ask_for_no_further_round(clock):
    outbox = Outbox(MemoryStore(), clock=clock)
    for number in range(12):
        outbox.add_many("note", range(4), lane="a", owner=f"owner-{number}")
    limits = Limits(8, None, lambda kind: None, lambda origin: BatchLimit(16, 16_000))
    context, plan = Context(Policy(), clock), Plan("sender", None, {"": limits}, lambda: 0.0)
    first = outbox.store.settle_and_claim(context, plan)
    assert [len(request.items) for request in first.requests] == [4] * 4
    second = outbox.store.settle_and_claim(context, plan._replace(in_flight=first.requests))
    assert (second.requests, second.again_in) == ([], None)


def test_all_owners_follow_as_soon_as_the_probe_succeeds(outbox, send):
    for number in range(100):
        outbox.add("note", number, owner=f"owner-{number}")
    send.default = "offline"
    outbox.flush(all_owners=True)
    send.default = "sent"
    outbox.wake()
    assert outbox.flush(all_owners=True).sent == 100


def test_servers_that_hang_one_after_another_leave_room_for_a_healthy_one():
    capacity = Capacity(MIN_TOTAL, Counter(), Counter())
    for server in map(str, range(60)):
        while room := capacity.room(server, 64):
            capacity.use(server, room)
    assert capacity.room("healthy", 64) == 1


def test_an_unreadable_item_is_stuck_though_its_destination_is_lost_with_it(path, send):
    with Outbox(path, {"email": send}) as outbox:
        outbox.add_many("note", [1, 2, 3], lane="a", to="email")
        damage = "UPDATE sendonce_backlog SET record = x'c1' WHERE id = 2"
        outbox.store.database.transact(lambda tx: tx.execute(damage))
        report = outbox.flush()
        assert (report.sent, report.stuck, report.unknown_destinations) == (1, 1, ())
        [damaged] = outbox.items("stuck")
        assert damaged.reason == "damaged"
        outbox.discard(damaged.key)
        outbox.flush()
    assert send.arrived == [1, 3]


def test_transactions_that_wait_for_decide_hold_up_no_plain_add(postgres_url, send, threads):
    def add(using):
        return outbox.add("note", "decided", owner="ann", decide=lambda items: None, using=using)

    def waiting():
        sql = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory'"
        return database.read(lambda tx: tx.execute(sql))[0][0]

    with connect(postgres_url) as database, psycopg.connect(postgres_url) as caller:
        outbox = Outbox(database, send)
        add(caller)
        waiters = [threads.submit(database.transact, add) for _ in range(8)]
        eventually(lambda: waiting() >= 8)
        threads.submit(outbox.add, "note", "plain").result(PATIENCE)
        assert outbox.flush().sent == 1
        caller.commit()
        assert all(waiter.result(PATIENCE) for waiter in waiters)


def test_a_lane_that_a_frozen_sender_holds_stalls_no_other(postgres_url, send):
    with Outbox(postgres_url, send) as outbox, psycopg.connect(postgres_url) as frozen:
        outbox.add("note", "first", lane="held")
        outbox.flush("nobody")
        frozen.execute("SELECT 1 FROM sendonce_lanes FOR UPDATE")
        last = outbox.add("note", "second", lane="held").key
        with outbox.running():
            assert outbox.wait(outbox.add("note", "other").key, PATIENCE).status == "sent"
            frozen.rollback()
            outbox.wait(last, PATIENCE)
    assert send.arrived == ["other", "first", "second"]


def test_threads_that_share_their_adds_each_get_their_own_item_or_error(path, threads):
    start = threading.Barrier(16)

    def add(number):
        start.wait(PATIENCE)
        added = [outbox.add("note", [number, n], lane=str(number)).payload for n in range(20)]
        try:
            return added, outbox.add("note", number, key="given-key").payload
        except KeyInUseError:
            return added, None

    with Outbox(path) as outbox:
        added, with_key = zip(*threads.map(add, range(16)), strict=True)
        assert list(added) == [[[number, n] for n in range(20)] for number in range(16)]
        assert [each for each in with_key if each is not None] == [outbox.get("given-key").payload]
        assert [item.payload for item in outbox.items(lane="3")] == added[3]
