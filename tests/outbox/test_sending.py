"""`flush`, `running`, `wait`, listeners and listings."""

import threading
import time

import pytest

from sendonce import FlushReport, InvalidInputError, MemoryStore, NotFoundError, Outbox, Policy
from sendonce.sender import sender
from tests.outbox.helpers import DAY, PATIENCE, Gate, count_calls, statuses


def test_a_flush_reports_what_it_sent_and_what_is_left(outbox, send):
    send.plan("later", "retry")
    send.plan("never", "refused")
    outbox.add_many("note", ["now", "too", "later", "never"])
    outbox.add("note", "asks", ask_after=0)
    outbox.add("note", "another's", owner="ann")
    report = outbox.flush()
    assert report == FlushReport(2, 1, 0, 1, 1, report.next_check_in, other_owners=1)
    assert 0.79 < report.next_check_in <= 1


def test_a_flush_ends_though_delays_run_out_meanwhile(outbox, send, clock):
    send.default = lambda attempt: clock.advance(1000) or "sent"
    send.plan("fails", *["busy"] * 100)
    outbox.add("note", "fails")
    outbox.add_many("note", range(20), lane="slow")
    assert outbox.flush().sent == 20
    assert send.tried.count("fails") == 1


def test_flushes_for_two_owners_run_at_once(outbox, send, threads):
    both = threading.Barrier(2)
    send.default = lambda attempt: both.wait(PATIENCE) in (0, 1) and "sent"
    for owner in ("ann", "bob"):
        outbox.add("note", owner, owner=owner)
    assert [report.sent for report in threads.map(outbox.flush, ["ann", "bob"])] == [1, 1]


def test_a_flush_called_as_another_ends_runs(outbox, send, threads):
    def add_and_flush(n):
        key = outbox.add("note", n).key
        outbox.flush()
        return outbox.get(key).status

    assert set(threads.map(add_and_flush, range(60))) <= {"sent", "sending"}
    assert sorted(send.tried) == list(range(60))


def test_a_running_sender_sends_what_another_program_adds_and_retries_it(make_outbox, send):
    sending = make_outbox(clock=None, retry_delays=[0.01])
    queueing = make_outbox(None, clock=None)
    send.plan(1, "offline", "retry", "no_answer")
    with sending.running():
        assert queueing.wait(queueing.add("note", 1).key, PATIENCE).status == "sent"
    assert send.tried == [1] * 4


def test_refresh_makes_a_sender_that_rarely_polls_look_now(make_outbox, monkeypatch):
    monkeypatch.setattr(sender, "MAINTENANCE_SECONDS", DAY)
    sending, queueing = make_outbox(claim_timeout=DAY), make_outbox(None)
    with sending.running(poll_every=DAY):
        for n in range(3):
            key = queueing.add("note", n).key
            sending.refresh()
            assert queueing.wait(key, PATIENCE).status == "sent"


def test_wake_makes_a_running_sender_probe_now(outbox, send):
    send.plan(1, "offline")
    key = outbox.add("note", 1).key
    outbox.flush()
    with outbox.running():
        outbox.wake()
        assert outbox.wait(key, PATIENCE).status == "sent"


def test_an_idle_or_paused_sender_writes_nothing_and_does_not_spin(outbox, send, monkeypatch):
    send.default = "offline"
    outbox.add_many("note", range(3))
    outbox.flush()
    rounds = count_calls(monkeypatch, outbox.store, "settle_and_claim")
    revision = outbox.store.revision()
    started = time.monotonic()
    with outbox.running():
        time.sleep(0.2)
    assert len(rounds) <= 3 + 2 * (time.monotonic() - started)
    assert outbox.store.revision() == revision


def test_leaving_running_lets_an_attempt_end_and_starts_no_other(outbox, send):
    gate = send.default = Gate()
    outbox.add_many("note", [1, 2], lane="a")
    stopping = sender.Sender.stop
    with pytest.MonkeyPatch.context() as patch, outbox.running():
        patch.setattr(sender.Sender, "stop", lambda *args: (stopping(*args), gate.open()))
        gate.wait_until_reached()
    assert statuses(outbox) == ["sent", "waiting"]
    assert outbox._events.wakeups == []


def test_an_attempt_that_outlasts_running_is_abandoned_and_goes_again(outbox, send):
    gate = Gate("refused")
    send.plan(1, gate)
    key = outbox.add("note", 1).key
    with outbox.running(grace=0.01):
        gate.wait_until_reached()
    assert (outbox.get(key).status, outbox.get(key).touched) == ("waiting", True)
    assert outbox.flush().sent == 1
    gate.open()


def test_wait_ends_when_a_person_is_needed_or_the_time_is_up(outbox, send):
    send.plan("refused", "refused")
    refused, behind = (outbox.add("note", each, lane="a").key for each in ("refused", "behind"))
    with outbox.running():
        assert outbox.wait(refused).status == "stuck"
        assert outbox.wait(outbox.add("note", 1, ask_after=0).key).status == "needs_confirmation"
        assert outbox.wait(behind, timeout=0.01).status == "waiting"
    with pytest.raises(NotFoundError, match="never-added"):
        outbox.wait("never-added")


def test_a_listener_hears_each_change_until_it_unsubscribes(outbox):
    heard = []
    unsubscribe = outbox.subscribe(lambda item: heard.append((item.kind, item.status)))
    outbox.cancel(outbox.add("a", 1).key)
    outbox.add_many("b", [1])
    outbox.flush()
    unsubscribe()
    outbox.add("c", 1)
    assert heard == [("a", "waiting"), ("a", "removed")] + [
        ("b", status) for status in ("waiting", "sending", "sent")
    ]


def test_a_listener_hears_in_the_order_of_commits_when_the_adding_thread_stalls(send):
    class Stalling(MemoryStore):
        def add(self, *arguments):
            result = super().add(*arguments)
            outbox.flush()
            return result

    outbox, heard = Outbox(Stalling(), send), []
    outbox.subscribe(lambda item: heard.append(item.status))
    outbox.add("note", 1)
    assert heard == ["waiting", "sending", "sent"]


def test_a_listener_hears_nothing_of_an_update_that_failed_to_commit(send):
    class FailsOnce(MemoryStore):
        divisors = iter([0, 1])

        def add(self, context, *arguments):
            def report_then_divide(snapshots):
                context.on_change(snapshots)
                return 1 / next(self.divisors)

            return super().add(context._replace(on_change=report_then_divide), *arguments)

    outbox, heard = Outbox(FailsOnce(), send), []
    outbox.subscribe(lambda item: heard.append(item.payload))
    with pytest.raises(ZeroDivisionError):
        outbox.add("note", "lost")
    outbox.add("note", "kept")
    assert heard == ["kept"]


def test_a_listener_that_raises_stops_nothing(outbox, caplog):
    heard = []
    outbox.subscribe(lambda item: 1 / 0)
    outbox.subscribe(heard.append)
    outbox.add_many("note", [1, 2], lane="a")
    assert outbox.flush().sent == 2
    assert heard[-1].status == "sent"
    assert "A listener raised" in caplog.text


@pytest.mark.parametrize("failure", ["retry", "busy", "no_answer", "offline", "postponed"])
def test_a_listener_that_flushes_causes_no_hot_loop_or_deadlock(outbox, send, failure):
    send.plan("fails", *[failure] * 50)
    outbox.subscribe(lambda item: outbox.flush())
    outbox.add("https://a.example/", "fails")
    outbox.add_many("note", range(5), lane="a")
    outbox.flush()
    assert send.tried == ["fails", *range(5)]


def test_a_flush_sends_what_its_listener_adds(outbox, send):
    outbox.add("first", 1)
    outbox.subscribe(lambda i: (i.kind, i.status) == ("first", "sent") and outbox.add("second", 2))
    assert outbox.flush().sent == 2


def test_a_listener_cannot_wait(outbox):
    errors = []

    def listener(item):
        try:
            outbox.wait(item.key)
        except InvalidInputError as error:
            errors.append(str(error))

    outbox.subscribe(listener)
    outbox.add("note", 1)
    assert "cannot wait" in errors[0]


def test_listings_and_counts_agree_with_each_items_status_over_many_pages(store, send, clock):
    outbox = Outbox(store, send, Policy(strict_order=False, keep_sent=99 * DAY), clock=clock)
    send.default = lambda attempt: "refused" if attempt.payload % 3 else "sent"
    outbox.add_many("note", range(300), owner="ann", lane=lambda n: "ab"[n % 2])
    outbox.flush("ann")
    outbox.add_many("note", range(900), owner="ann", lane=lambda n: [None, "a"][n % 2])
    clock.advance(31 * DAY)
    outbox.add_many("note", range(300), owner="bob", lane="a")
    everything = list(outbox.items())
    assert [item.payload for item in everything[-300:]] == list(range(300))
    expected = {"waiting": 300, "sending": 0, "sent": 100, "stuck": 0, "needs_confirmation": 1100}
    expected["dropped"] = 0
    assert outbox.counts() == expected
    assert outbox.counts("ann") == expected | {"waiting": 0}
    for status in (None, "waiting", "sent", "needs_confirmation"):
        for lane, owner in [(None, None), ("a", None), ("a", "ann"), (None, "ann"), (None, "bob")]:
            assert [item.key for item in outbox.items(status, lane, owner)] == [
                item.key
                for item in everything
                if status in (None, item.status)
                and lane in (None, item.lane)
                and owner in (None, item.owner)
            ]
