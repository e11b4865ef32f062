"""Lanes, questions and the four actions."""

import itertools
import math
import threading

import pytest

from sendonce import Outcome, Result
from tests.outbox.helpers import DAY, PATIENCE, YEAR, Gate, flush_after_pause, statuses


def test_each_lane_arrives_in_order_with_one_request_in_flight(outbox, send, clock):
    locks = {lane: threading.Lock() for lane in "abcde"}
    overlaps = []

    def check(attempt):
        if not locks[attempt.lane].acquire(blocking=False):
            overlaps.append(attempt.key)
        threading.Event().wait(0.001)
        locks[attempt.lane].release()
        return "sent"

    send.default = check
    for n in range(60):
        outbox.add("note", n, lane="abcde"[n % 5], written_at=clock.now - n)
    assert outbox.flush().sent == 60
    assert not overlaps
    for lane in range(5):
        assert [n for n in send.arrived if n % 5 == lane] == list(range(lane, 60, 5))


def test_items_without_a_lane_go_together_up_to_the_concurrency(make_outbox, send):
    outbox, together, sending = make_outbox(concurrency=4), threading.Barrier(4), []

    def meet(attempt):
        together.wait(PATIENCE)
        sending.append(outbox.counts()["sending"])
        return "sent"

    send.default = meet
    outbox.add_many("note", range(12))
    assert outbox.flush().sent == 12
    assert max(sending) == 4


def test_a_delayed_head_holds_its_own_lane_alone(outbox, send):
    send.plan("a1", "retry")
    keys = [outbox.add("note", name, lane=name[0]).key for name in ("a1", "a2", "b1", "b2")]
    outbox.flush()
    assert send.arrived == ["b1", "b2"]
    assert [outbox.get(key).waits_behind for key in keys] == [None, keys[0], None, None]
    assert outbox.add("note", "a3", lane="a").waits_behind == keys[0]


def test_a_flush_sends_one_owners_items_whoever_heads_a_lane_of_that_name(outbox, send):
    for owner in ("signed-out", "ann", None):
        outbox.add("note", owner, lane="chat", owner=owner)
    assert outbox.flush("ann").waiting == 0
    assert send.tried == ["ann"]
    outbox.flush()
    assert send.tried == ["ann", None]


def test_a_stuck_item_holds_its_lane_for_every_sender_until_a_person_decides(make_outbox, send):
    send.plan(1, "refused")
    strict, lax = make_outbox(), make_outbox(strict_order=False)
    strict.add_many("note", [1, 2], lane="a")
    lax.flush()
    lax.flush()
    assert statuses(lax) == ["stuck", "waiting"]
    assert lax.discard(next(lax.items()).key).may_have_arrived
    lax.flush()
    assert send.arrived == [2]


def test_without_strict_order_the_lane_goes_on_and_a_retried_item_is_late(make_outbox, send):
    send.plan(1, "refused")
    strict, lax = make_outbox(), make_outbox(strict_order=False)
    key = lax.add("note", 1, lane="a").key
    lax.add("note", "held", lane="a", decide=lambda items: "hold")
    lax.add("note", "asks", lane="a", ask_after=0)
    lax.add("note", 2, lane="a")
    strict.flush()
    strict.retry(key)
    strict.flush()
    assert send.arrived == [2, 1]


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::5])
def test_four_failures_retried_in_any_order_arrive_in_order(make_outbox, send, order):
    outbox = make_outbox(strict_order=False, max_attempts=1)
    send.default = "retry"
    keys = [outbox.add("note", n, lane="chat").key for n in (1, 2, 3, 4)]
    assert outbox.flush().stuck == 4
    send.default = "sent"
    assert all(outbox.retry(keys[index]) for index in order)
    outbox.flush()
    assert send.arrived == [1, 2, 3, 4]


def test_retry_many_keeps_order_beside_a_running_sender(make_outbox, send):
    outbox = make_outbox(strict_order=False)
    send.default = "refused"
    keys = [outbox.add("note", n, lane="chat").key for n in (1, 2, 3, 4)]
    outbox.flush()
    send.default = "sent"
    with outbox.running():
        assert all(outbox.retry_many(reversed(keys)))
        outbox.wait(keys[-1], PATIENCE)
    assert send.arrived == [1, 2, 3, 4]


def test_a_retried_item_waits_for_the_request_in_flight_in_its_lane(make_outbox, send):
    outbox, gate = make_outbox(strict_order=False), Gate()
    send.plan(1, "refused")
    send.plan(2, gate)
    keys = [outbox.add("note", n, lane="a").key for n in (1, 2, 3)]
    with outbox.running():
        gate.wait_until_reached()
        outbox.retry(keys[0])
        assert outbox.flush().sent == 0
        assert outbox.get(keys[0]).waits_behind == keys[1]
        gate.open()
        outbox.wait(keys[2], PATIENCE)
    assert send.arrived == [2, 1, 3]


def test_an_old_item_asks_and_holds_its_lane_until_approved(outbox, send, clock):
    key = outbox.add("note", "old", lane="a").key
    clock.advance(30 * DAY + 1)
    outbox.add("note", "new", lane="a")
    assert (outbox.get(key).status, outbox.get(key).reason) == ("needs_confirmation", "too_old")
    report = outbox.flush()
    assert (report.sent, report.waiting, report.needs_confirmation) == (0, 1, 1)
    assert outbox.approve(key) == Result(True, key)
    outbox.flush()
    assert send.arrived == ["old", "new"]


def test_every_sender_obeys_ask_after(make_outbox, send, clock):
    item = make_outbox().add("note", 1, ask_after=60)
    assert item.ask_by.timestamp() == clock.now + 60
    clock.advance(60)
    assert make_outbox(confirm_after=math.inf).flush().needs_confirmation == 1
    assert send.tried == []


def test_many_old_items_hide_no_new_one(outbox, send, clock):
    outbox.add_many("note", range(700))
    clock.advance(31 * DAY)
    outbox.add("note", "new")
    assert outbox.flush().needs_confirmation == 700
    assert send.tried == ["new"]
    assert all(outbox.approve_many(item.key for item in outbox.items("needs_confirmation")))
    assert outbox.flush().sent == 700


def test_a_clock_that_jumps_a_year_ahead_and_back_keeps_order_and_asks(outbox, send, clock):
    outbox.add("note", "before", lane="a")
    clock.advance(YEAR)
    key = outbox.add("note", "during", lane="a").key
    assert outbox.flush().sent == 0
    clock.advance(-YEAR)
    outbox.add("note", "after", lane="a")
    outbox.flush()
    assert send.arrived == ["before"]
    assert outbox.get(key).reason == "age_unknown"
    outbox.approve(key)
    outbox.flush()
    assert send.arrived == ["before", "during", "after"]


def test_a_question_that_a_laxer_policy_does_not_ask_goes_away(make_outbox, clock):
    make_outbox().add("note", "old", written_at=clock.now - YEAR)
    make_outbox().add("note", "ahead", written_at=clock.now + YEAR)
    assert make_outbox().flush().needs_confirmation == 2
    assert make_outbox(confirm_after=math.inf).flush().sent == 2


@pytest.mark.parametrize("action", ["retry", "approve"])
@pytest.mark.parametrize("outcome", ["refused", "conflict"])
def test_starting_again_gives_a_new_key_only_after_a_conflict(outbox, send, clock, action, outcome):
    send.plan(1, "retry", outcome)
    key = outbox.add("note", 1).key
    flush_after_pause(outbox, clock)
    outbox.flush()
    clock.advance(31 * DAY if action == "approve" else 0)
    result = getattr(outbox, action)(key)
    assert result.ok
    assert result.new_key == (result.key != key) == (outcome == "conflict")
    assert (outbox.get(key) is None) == result.new_key
    assert (outbox.get(result.key).status, outbox.get(result.key).attempts) == ("waiting", 0)
    outbox.flush()
    assert send.attempts[-1].key == result.key


REASONS = {
    # Of cancel, approve, retry and discard. None: it is allowed.
    "untouched": (None, "not_awaiting_approval", "not_stuck", None),
    "touched": ("in_flight", "not_awaiting_approval", "not_stuck", None),
    "sending": ("in_flight", "not_awaiting_approval", "not_stuck", "in_flight"),
    "sent": ("sent", "not_awaiting_approval", "not_stuck", "sent"),
    "stuck": ("in_flight", "not_awaiting_approval", None, None),
    "asking": (None, None, "not_stuck", None),
}


@pytest.mark.parametrize("case", REASONS)
def test_which_action_is_allowed_when(make_outbox, case):
    for action, reason in zip(
        ("cancel", "approve", "retry", "discard"), REASONS[case], strict=True
    ):
        outcomes = {"untouched": "offline", "touched": "no_answer", "stuck": "refused"}
        gate = Gate(outcomes.get(case, "sent"))
        outbox = make_outbox(gate)
        key = outbox.add("note", 1, owner=action, ask_after=0 if case == "asking" else None).key
        flushing = threading.Thread(target=outbox.flush, args=(action,))
        flushing.start()
        if case == "sending":
            gate.wait_until_reached()
        else:
            gate.open()
            flushing.join()
        result = getattr(outbox, action)(key)
        assert (result.ok, result.key, result.reason) == (reason is None, key, reason), action
        assert result.may_have_arrived == (case not in ("untouched", "asking"))
        assert (outbox.get(key) is None) == (result.ok and action in ("cancel", "discard"))
        gate.open()
        flushing.join()


@pytest.mark.parametrize("key", ["never-added", "", "\0", "\ud800"])
def test_an_unknown_key_is_not_found(outbox, key):
    assert outbox.get(key) is None
    for action in (outbox.cancel, outbox.approve, outbox.retry, outbox.discard):
        assert action(key) == Result(False, key, reason="not_found")


def test_a_cancel_that_races_with_the_sender_tells_the_truth(outbox, send):
    cancelled = set()
    with outbox.running():
        for n in range(150):
            if outbox.cancel(outbox.add("note", n).key):
                cancelled.add(n)
    outbox.flush()
    assert sorted(send.tried) == sorted(set(range(150)) - cancelled)


def test_a_late_success_is_not_credited_to_another_item(make_outbox, send):
    outbox, slow, timed_out = make_outbox(attempt_timeout=0.02), Gate(), threading.Event()
    outbox.subscribe(lambda item: item.last_error and timed_out.set())
    send.plan("first", slow)
    outbox.add("note", "first", key="order-0001")
    with outbox.running():
        assert timed_out.wait(PATIENCE)
        assert outbox.discard("order-0001")
        outbox.add("note", "second", key="order-0001", decide=lambda items: "hold")
        slow.open()
        send.default = Outcome.sent()
        outbox.wait(outbox.add("note", "third").key, PATIENCE)
    assert outbox.get("order-0001").status == "needs_confirmation"
