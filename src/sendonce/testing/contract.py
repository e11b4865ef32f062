"""The tests that every store must pass. This module needs pytest."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any

import pytest

from sendonce.errors import KeyInUseError
from sendonce.outbox.outbox import Outbox
from sendonce.rules.item import Answer
from sendonce.rules.outcome import Outcome
from sendonce.rules.policy import DAY, Policy
from sendonce.rules.status import STATUSES
from sendonce.stores.base import Addition, Context, Finished, Limits, Plan, Request, Store
from sendonce.stores.bodies import read_parts
from sendonce.testing.clock import FakeClock
from sendonce.transports.base import Attempt

_SENT = Outcome.sent()


class StoreContract:
    """Subclass it as `Test...`, and add a fixture `store` that gives each test an empty store."""

    def test_a_new_store_is_empty(self, store: Store) -> None:
        outbox = Outbox(store)
        assert list(outbox.items()) == []
        assert outbox.counts() == dict.fromkeys(STATUSES, 0)
        assert outbox.get("no-such-key") is None

    def test_an_item_and_its_answer_come_back_whole(self, store: Store) -> None:
        answer = Answer(b"\x00\xff", 422, {"location": "/notes/1"})
        outbox = Outbox(store, lambda _: Outcome("refused", "No \x00 \U0001f44d", answer))
        key = outbox.add("note", {"a": "\x00"}, lane="a", headers={"if-match": "1"}).key
        outbox.flush()
        [item] = outbox.items()
        assert (item.key, item.kind, item.payload, item.lane) == (key, "note", {"a": "\x00"}, "a")
        assert (item.headers, item.answer) == ({"if-match": "1"}, answer)
        assert (item.reason, item.last_error) == ("refused", "No \x00 \U0001f44d")

    def test_names_are_kept_exactly(self, store: Store) -> None:
        outbox = Outbox(store)
        names = ["ann", "Ann", "ann ", "caf\xe9", "cafe\u0301", "\U0001f44d", "%_'\"\\?", "NULL"]
        for name in names:
            outbox.add("note", name, key="given-key", owner=name, lane=name)
        for name in names:
            assert [item.payload for item in outbox.items(owner=name)] == [name]
            assert [item.payload for item in outbox.items(lane=name)] == [name]

    def test_items_are_listed_in_the_order_of_adding(self, store: Store) -> None:
        outbox = Outbox(store)
        first = outbox.add("note", "removed")
        outbox.add_many("note", range(300), lane=lambda n: "ab"[n % 2])
        outbox.cancel(first.key)
        outbox.add("note", 300, lane="a")
        assert [item.payload for item in outbox.items()] == list(range(301))
        assert [item.payload for item in outbox.items(lane="a")] == list(range(0, 301, 2))

    def test_a_listing_turns_round_and_goes_on_from_any_item(self, store: Store) -> None:
        outbox = Outbox(store, {"x": lambda _: _SENT, "y": lambda _: Outcome.refused()})
        for owner in (None, "ann"):
            outbox.add_many("note", range(270), to="x", owner=owner, lane=lambda n: "aaab"[n % 4])
            outbox.add_many("note", range(9), to="y", owner=owner, lane="a")
            outbox.flush()
        for filters in product((None, "sent", "waiting", "stuck"), (None, "a"), (None, "ann")):
            listed = partial(outbox.items, *filters)
            all_ = [item.position for item in listed()]
            assert [item.position for item in listed(newest_first=True)] == all_[::-1]
            assert list(map(repr, listed(to="y"))) == [repr(i) for i in listed() if i.to == "y"]
            for place in all_[3:4]:
                assert [item.position for item in listed(after=place)] == all_[4:]
                assert [it.position for it in listed(after=place, newest_first=True)] == all_[2::-1]

    def test_an_operator_sees_what_is_paused_blocked_and_late(self, store: Store) -> None:
        clock = FakeClock()
        outbox = Outbox(store, lambda attempt: attempt.payload, clock=clock)
        assert outbox.oldest_due() is None
        outbox.add("note", "sent", not_before=DAY)
        outbox.add("note", "refused")
        head = outbox.add("note", "refused", lane="a")
        clock.advance(10)
        behind = outbox.add("note", "sent", lane="a")
        clock.advance(10)
        outbox.add("POST https://example.com/notes", "offline", lane="b")
        outbox.flush()
        [lane], [pause] = outbox.blocked_lanes(), outbox.paused_destinations()
        assert (lane.head.key, lane.behind) == (head.key, 1)
        assert (pause.origin, pause.reason) == ("https://example.com", "offline")
        oldest = outbox.oldest_due()
        assert oldest and (oldest.key, oldest.age) == (behind.key, 10)
        outbox.discard(head.key)
        assert outbox.blocked_lanes() == []

    def test_history_counts_each_delivery_once_and_has_gaps(self, store: Store) -> None:
        clock = FakeClock()
        clock.advance(60 - clock() % 60)
        outbox = Outbox(store, lambda attempt: attempt.payload, Policy(keep_sent=0), clock=clock)
        record = partial(store.record_history, Context(outbox.policy, clock))
        outbox.add_many("note", ["refused", "offline"])
        for sent, is_recorded in ((3, True), (5, True), (7, False), (0, True)):
            if is_recorded:
                record()
            outbox.add_many("POST https://example.com/notes", ["sent"] * sent)
            outbox.flush()
            if is_recorded:
                record()
            clock.advance(60)
        minutes = [(clock() - it.start.timestamp(), it.sent) for it in outbox.history()]
        assert minutes == [(240, 3), (180, 5), (60, 0)]
        assert next((it.backlog, it.need_a_person, it.sent) for it in outbox.history(4)) == (
            1,
            1,
            5,
        )
        clock.advance(2 * DAY)
        record()
        assert len(outbox.history(10_000)) == 1

    def test_counts_and_listings_follow_every_change(self, store: Store) -> None:
        clock = FakeClock()
        outbox = Outbox(store, lambda attempt: attempt.payload, clock=clock)
        for owner in (None, "ann"):
            outbox.add_many("note", ["sent", "refused", "retry", "retry"], owner=owner)
            outbox.add("note", "sent", owner=owner, ask_after=60)
        for change in (outbox.flush, lambda: clock.advance(60), lambda: clock.advance(30 * DAY)):
            change()
            for owner in (None, "ann", "nobody"):
                items = list(outbox.items(owner=owner))
                assert +Counter(outbox.counts(owner)) == Counter(item.status for item in items)
                for status in STATUSES:
                    expected = [item.key for item in items if item.status == status]
                    assert [item.key for item in outbox.items(status, owner=owner)] == expected

    def test_a_large_body_is_kept_until_it_is_sent(self, store: Store) -> None:
        content = bytes(range(251)) * 3000
        Outbox(store).add_file("file", content)
        sender = _Sender(store, "first")
        [request] = sender.round()
        [item] = request.items
        assert b"".join(read_parts(store, item)) == content
        sender.round(Finished(request, [_SENT]))
        assert store.read_part(item.parts or "", 0) is None

    def test_a_key_is_stored_once_however_many_add_it(self, store: Store) -> None:
        outbox = Outbox(store)
        _in_threads(lambda _: outbox.add("note", 1, key="given-key"), 8)
        with pytest.raises(KeyInUseError):
            outbox.add("note", 2, key="given-key")
        assert [item.payload for item in outbox.items()] == [1]

    def test_only_one_of_many_writers_finds_the_queue_empty(self, store: Store) -> None:
        outbox = Outbox(store)
        _in_threads(lambda n: outbox.add("note", n, decide=lambda it: it[0] if it else None), 8)
        assert len(list(outbox.items())) == 1

    def test_a_refused_add_takes_no_other_with_it(self, store: Store) -> None:
        outbox = Outbox(store)
        refused = _addition(outbox, 2)._replace(decide=_raise)
        store.add(Context(Policy()), [_addition(outbox, 1), refused, _addition(outbox, 3)])
        assert [item.payload for item in outbox.items()] == [1, 3]

    def test_add_many_stores_all_or_none(self, store: Store) -> None:
        outbox = Outbox(store)

        def groups() -> Iterator[list[Addition]]:
            yield [_addition(outbox, 1)]
            raise ZeroDivisionError

        with pytest.raises(ZeroDivisionError):
            store.add_many(Context(Policy()), groups())
        assert list(outbox.items()) == []

    def test_a_lane_has_one_lease_and_moves_on_only_after_a_success(self, store: Store) -> None:
        Outbox(store).add_many("note", [1, 2], lane="a")
        first, second = _Sender(store, "first"), _Sender(store, "second")
        with store.presence("first"):
            [request] = first.round()
            assert second.round() == []
        [again] = first.round(Finished(request, [Outcome("abandoned")]))
        [following] = first.round(Finished(again, [_SENT]))
        assert [each.items[0].body for each in (request, again, following)] == [b"1", b"1", b"2"]

    def test_many_senders_send_each_item_once_and_in_order(self, store: Store) -> None:
        arrived = []

        def send(attempt: Attempt) -> Outcome:
            arrived.append(attempt.payload)
            return _SENT

        outbox = Outbox(store, send, Policy(concurrency=2))
        outbox.add_many("note", range(60), lane=lambda n: str(n % 6))
        _in_threads(lambda _: outbox.flush(), 4)
        outbox.flush()
        for lane in range(6):
            assert [n for n in arrived if n % 6 == lane] == list(range(lane, 60, 6))

    def test_a_lease_lasts_until_its_sender_stops_renewing_it(self, store: Store) -> None:
        clock = FakeClock()
        outbox = Outbox(store, clock=clock)
        key = outbox.add("note", 1).key
        first, second = _Sender(store, "first", clock), _Sender(store, "second", clock)
        with store.presence("first"):
            [request] = first.round()
            for _ in range(3):
                clock.advance(20)
                assert first.round(in_flight=request) == second.round() == []
            clock.advance(30)
            assert len(second.round()) == 1
        assert outbox.cancel(key).reason == "in_flight"

    def test_a_pause_holds_for_every_sender_until_it_ends(self, store: Store) -> None:
        clock = FakeClock()
        limited = Outbox(store, lambda _: Outcome.rate_limited(after=60), clock=clock)
        other = Outbox(store, lambda _: _SENT, clock=clock)
        limited.add("note", 1)
        limited.flush()
        assert other.add("note", 2).waits_for == "rate_limit"
        other.wake()
        assert other.flush().sent == 0
        clock.advance(60)
        assert other.flush().sent == 2

    def test_wake_ends_a_delay_and_maintenance_forgets_what_was_sent(self, store: Store) -> None:
        clock, outcomes = FakeClock(), [_SENT, Outcome.retry()]
        outbox = Outbox(store, lambda _: outcomes.pop(), clock=clock)
        key = outbox.add("note", 1).key
        assert outbox.flush().sent == outbox.flush().sent == 0
        outbox.wake()
        assert outbox.flush().sent == 1
        clock.advance(outbox.policy.keep_sent)
        outbox.flush()
        assert (outbox.get(key), sum(outbox.counts().values())) == (None, 0)

    def test_every_change_is_reported(self, store: Store) -> None:
        outbox, heard = Outbox(store, lambda _: _SENT), []
        outbox.subscribe(lambda item: heard.append(item.status))
        outbox.cancel(outbox.add("note", 1).key)
        outbox.add_many("note", [2])
        outbox.flush()
        assert heard == ["waiting", "removed", "waiting", "sending", "sent"]

    def test_the_revision_changes_when_a_sender_gets_work(self, store: Store) -> None:
        outbox = Outbox(store, lambda attempt: attempt.payload, clock=FakeClock())
        writes: list[Callable[[], object]] = [
            lambda: outbox.add("note", "refused", key="given-key"),
            lambda: outbox.retry("given-key"),
            lambda: outbox.add_many("note", ["offline"]),
            outbox.wake,
        ]
        for write in writes:
            before = store.revision()
            write()
            assert store.revision() != before
            outbox.flush()

    def test_the_clock_is_in_seconds_since_1970(self, store: Store) -> None:
        assert abs(store.maintain(Context(Policy()), "sender", ()).now - time.time()) < 3600


class _Sender:
    """Runs rounds and makes no requests, so that a test can say what came of them."""

    def __init__(self, store: Store, name: str, clock: FakeClock | None = None) -> None:
        self._store = store
        self._context = Context(Policy(), clock)
        limits = Limits(8, None, lambda kind: None, lambda origin: None)
        self._plan = Plan(name, "", {"": limits}, lambda: 0.0)

    def round(self, *finished: Finished, in_flight: Request | None = None) -> list[Request]:
        ours = [in_flight] if in_flight else [each.request for each in finished]
        self._store.maintain(self._context, self._plan.sender, {each.token for each in ours})
        plan = self._plan._replace(finished=finished)
        return self._store.settle_and_claim(self._context, plan).requests


def _addition(outbox: Outbox, payload: object) -> Addition:
    return outbox._addition("note", payload, {})


def _raise(_: object) -> None:
    raise ZeroDivisionError


def _in_threads(fn: Callable[[int], Any], count: int) -> None:
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(fn, range(count)))
