"""Random histories of writers, senders, a server and a clock, on one engine or on both."""

import math
from collections import Counter
from contextlib import ExitStack
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from sendonce import MemoryStore, Outbox, Outcome, Policy
from sendonce.stores.base import Context, Finished, Limits, Plan
from sendonce.testing import FakeClock
from tests.outbox.helpers import DAY, YEAR, emptied

POLICY = {"max_attempts": 2, "keep_sent": math.inf}
# Each sender's name, and the owner that it sends for.
SENDERS = {"first": "", "second": "", "ann's": "ann"}
NEVER_LEFT = ("offline", "postponed", "not_run")
# What the sender hears, and whether the server took the item.
FATES = [("sent", True)] * 3 + [("no_answer", True), ("retry", True), ("abandoned", True)]
FATES += [
    (name, False) for name in ("no_answer", "retry", "busy", "refused", "conflict", *NEVER_LEFT)
]


class World:
    """One store, its senders, and what truly happened. Items are known by their payload."""

    def __init__(self, store, clock, presences, concurrency):
        self.clock = clock
        # The server remembers a key for ten days, and takes no batches.
        self.limits = {"": Limits(concurrency, None, lambda kind: 10 * DAY, lambda origin: None)}
        self.outboxes = {
            strict: Outbox(store, None, Policy(strict_order=strict, **POLICY), clock=clock)
            for strict in (True, False)
        }
        self.outbox = self.outboxes[True]
        self.added, self.keys = {}, {}  # By number: (owner, lane, strict), and the current key.
        self.in_flight = []  # Under way: (sender, request).
        self.finished = {sender: [] for sender in SENDERS}
        self.left = set()  # Numbers that may have left the device.
        self.arrived = []  # Numbers, once for each key that the server took.
        self.taken_keys = set()
        self.removed, self.rekeyed = set(), Counter()
        for sender in SENDERS:
            presences.enter_context(store.presence(sender))

    def add(self, number, owner, lane, strict, kind, special):
        options = {"hold": {"decide": lambda items: "hold"}, "ask": {"ask_after": 60}}
        outbox = self.outboxes[strict]
        item = outbox.add(kind, number, owner=owner, lane=lane, **options.get(special, {}))
        self.added[number], self.keys[number] = (owner, lane, strict), item.key

    def round(self, sender, maintain):
        store, context = self.outbox.store, Context(self.outbox.policy, self.clock)
        own = [request for whose, request in self.in_flight if whose == sender]
        finished, self.finished[sender] = self.finished[sender], []
        asking = {item.key for item in self.outbox.items("needs_confirmation")}
        # A key's period is taken back if it turns out that nothing left.
        asking -= {request.items[0].key for request, _ in finished}
        if maintain:
            tokens = {request.token for request in (*own, *(each for each, _ in finished))}
            store.maintain(context, sender, tokens)
        numbers = []
        plan = Plan(sender, SENDERS[sender], self.limits, lambda: 0.5, finished, own)
        while True:
            result = store.settle_and_claim(context, plan)
            for request in result.requests:
                [item] = request.items
                assert item.key == self.keys[int(item.body)], "An item keeps its key."
                assert (item.owner or "") == SENDERS[sender]
                assert item.key not in asking, "It went without the person's say."
                numbers.append(int(item.body))
                self.in_flight.append((sender, request))
            if not plan.finished and result.again_in != 0:
                break
            plan = plan._replace(finished=(), in_flight=[*plan.in_flight, *result.requests])
        self.in_flight.sort(key=lambda each: int(each[1].items[0].body))
        return sorted(numbers), result.next_check_in

    def finish(self, index, name, is_taken):
        sender, request = self.in_flight.pop(index % len(self.in_flight))
        [item] = request.items
        if item.key in self.taken_keys and name in ("refused", "conflict"):
            name = "sent"  # A server replays its answer.
        if name not in NEVER_LEFT:
            self.left.add(int(item.body))
        if is_taken and item.key not in self.taken_keys:
            self.taken_keys.add(item.key)
            self.arrived.append(int(item.body))
        self.finished[sender].append(Finished(request, [Outcome(name)]))

    def crash(self, sender):
        """Its requests arrive, and it comes back knowing nothing."""
        while own := [i for i, (whose, _) in enumerate(self.in_flight) if whose == sender]:
            self.finish(own[0], "no_answer", True)
        self.finished[sender] = []

    def act(self, action, number):
        before = self.outbox.get(self.keys[number])
        result = getattr(self.outbox, action)(self.keys[number])
        assert (result.reason == "not_found") == (number in self.removed)
        if result.ok and action in ("cancel", "discard"):
            self.removed.add(number)
            is_under_way = any(
                int(request.items[0].body) == number for _, request in self.in_flight
            )
            assert result.may_have_arrived or not (number in self.left or is_under_way)
            assert not (action == "cancel" and result.may_have_arrived)
        if result.ok and result.key != self.keys[number]:
            assert result.new_key and before.stuck_reason == "conflict"
            self.keys[number] = result.key
            self.rekeyed[number] += 1
        return result.ok, result.reason, result.new_key, result.may_have_arrived

    def check(self):
        """Returns what a person sees."""
        items = list(self.outbox.items())
        numbers = {key: number for number, key in self.keys.items()}
        kept = [number for number in self.added if number not in self.removed]
        assert [numbers[item.key] for item in items] == kept, "Nothing is lost."
        assert +Counter(self.outbox.counts()) == Counter(item.status for item in items)
        for item in items:
            assert item.status != "sent" or item.key in self.taken_keys
            assert item.touched or numbers[item.key] not in self.left
        for number, copies in Counter(self.arrived).items():
            assert copies <= 1 + self.rekeyed[number], "A second copy needs a reported new key."
        sending = Counter((i.owner, i.lane) for i in items if i.lane and i.status == "sending")
        assert max(sending.values(), default=1) == 1, "One request of a lane is in flight."
        self._check_order([numbers[item.key] for item in items if item.status != "sent"], numbers)
        return [
            (i.status, i.reason, i.attempts, i.touched, i.next_try_at, numbers.get(i.waits_behind))
            for i in items
        ]

    def _check_order(self, unsent, numbers):
        """Nothing of a lane arrives while an earlier, strict item of it is still to arrive."""
        for early in unsent:
            owner, lane, strict = self.added[early]
            if lane and strict:
                later = [
                    n for n in self.arrived if n > early and self.added[n][:2] == (owner, lane)
                ]
                assert not later, f"{later} overtook {early}."

    def heal(self):
        """With a good link and a person who says yes, everything that was kept is sent."""
        for _ in range(3 * len(self.added) + 3):
            while self.in_flight:
                self.finish(0, "sent", True)
            for sender in SENDERS:
                self.round(sender, maintain=True)
            statuses = {item.key: item.status for item in self.outbox.items()}
            if set(statuses.values()) <= {"sent"}:
                return
            for number, key in list(self.keys.items()):
                if action := {"stuck": "retry", "needs_confirmation": "approve"}.get(
                    statuses.get(key)
                ):
                    assert self.act(action, number)[0]
            self.clock.advance(301)
        raise AssertionError(f"It did not drain: {self.check()}")


class Machine(RuleBasedStateMachine):
    def __init__(self, postgres_store):
        super().__init__()
        self.stack = ExitStack()
        self.stores = {"sqlite": MemoryStore, "postgresql": lambda: emptied(postgres_store)}
        self.worlds = []
        self.numbers = count()
        self.has_failed = False

    @initialize(engines=st.sampled_from([["sqlite", "postgresql"], ["sqlite"], ["postgresql"]]))
    def open(self, engines):
        """Two engines must agree, so they get no choice: they may break a tie between lanes
        differently, and PostgreSQL may see that a delay is over before maintenance does.
        """
        concurrency = 3 if len(engines) == 1 else 200
        for engine in engines:
            self.worlds.append(World(self.stores[engine](), FakeClock(), self.stack, concurrency))

    def each(self, method, *arguments):
        self.has_failed = True
        results = [method(world, *arguments) for world in self.worlds]
        assert results[:1] == results[-1:]
        self.has_failed = False

    @rule(
        owner=st.sampled_from([None, None, None, "ann"]),
        lane=st.sampled_from(["a", "a", "b", None]),
        strict=st.lists(st.booleans(), min_size=1, max_size=3),
        kind=st.sampled_from(["note", "note", "https://other.example/"]),
        special=st.sampled_from([None, None, None, "hold", "ask"]),
    )
    def add(self, owner, lane, strict, kind, special):
        for each in strict:
            self.each(World.add, next(self.numbers), owner, lane, each, kind, special)

    @rule(sender=st.sampled_from(list(SENDERS)), maintain=st.booleans())
    def round(self, sender, maintain):
        self.each(World.round, sender, maintain or len(self.worlds) > 1)

    @precondition(lambda self: self.worlds[0].in_flight)
    @rule(index=st.integers(0, 5), fate=st.sampled_from(FATES), settle=st.booleans())
    def finish(self, index, fate, settle):
        in_flight = self.worlds[0].in_flight
        sender = in_flight[index % len(in_flight)][0]
        self.each(World.finish, index, *fate)
        if settle:
            self.each(World.round, sender, True)

    @precondition(lambda self: self.worlds[0].in_flight)
    @rule(sender=st.sampled_from(list(SENDERS)))
    def crash(self, sender):
        self.each(World.crash, sender)

    @precondition(lambda self: self.worlds[0].added)
    @rule(action=st.sampled_from(["cancel", "approve", "retry", "discard"]), n=st.integers(0, 99))
    def act(self, action, n):
        self.each(World.act, action, n % len(self.worlds[0].added))

    @rule(by=st.sampled_from([2, 2, 31, 61, 11 * DAY, 31 * DAY, YEAR, -YEAR, -20, None]))
    def move_the_clock_or_wake(self, by):
        self.each(lambda world: world.clock.advance(by) if by else world.outbox.wake())

    @invariant()
    def what_a_person_sees_is_true(self):
        self.each(World.check)

    def teardown(self):
        with self.stack:
            if not self.has_failed:
                self.each(World.heal)
                self.each(World.check)


def test_both_engines_keep_every_promise_and_agree(postgres_store):
    limits = settings(max_examples=25, stateful_step_count=50)
    run_state_machine_as_test(lambda: Machine(postgres_store), settings=limits)
