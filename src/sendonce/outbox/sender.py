"""The sender loop: commit a round, start its attempts, wait for something to happen."""

import math
import random
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from sendonce.errors import StoreError
from sendonce.logs import log_failure
from sendonce.outbox import claiming, listing, upkeep
from sendonce.outbox.attempt import Attempt, Transport
from sendonce.outbox.carrier import Carrier
from sendonce.outbox.dispatcher import Dispatcher, Round
from sendonce.outbox.item_view import FlushReport
from sendonce.outbox.keys import new_key
from sendonce.outbox.ledger import Ledger
from sendonce.outbox.queue import Queue
from sendonce.outbox.settling import Flight, Landing
from sendonce.rules.outcome import Outcome
from sendonce.rules.policy import Duration, seconds
from sendonce.rules.transitions import timeout_for

# How often an idle sender looks for another process's writes. Each look costs about 0.1 ms.
POLL_SECONDS = 0.03
UPKEEP_SECONDS = 1.0
# On stopping, attempts in flight get this long to end before they are abandoned.
STOP_GRACE_SECONDS = 5.0


class _Airborne(NamedTuple):
    flight: Flight
    attempts: list[Attempt]
    deadline: float


class Sender:
    """Sends one owner's items. Used once, for `flush` or for `run`."""

    def __init__(self, queue: Queue, transport: Transport, owner: str | None) -> None:
        self._poll_seconds = POLL_SECONDS
        self._queue = queue
        self._dispatcher = Dispatcher(new_key(), owner or "", transport, random.random)
        # The loop stands still during a round, while threads work on through a round's waits.
        self._carrier = Carrier(transport, use_loop=not queue.store.is_remote)
        self._airborne: dict[str, _Airborne] = {}
        self._landings: list[Landing] = []
        self._tend_at = 0.0
        self._stop_by = math.inf
        self._sent = 0
        self._has_told = False

    def flush(self) -> FlushReport:
        """Send what is due now. What fails is not due again, however long the rest takes."""
        with self._alive():
            last = self._round()
            began = last.now
            while (
                self._airborne or last.has_more or self._was_added_to()
            ) and not self._must_end():
                self._wait()
                last = self._round(began)
        self._prune(whole=True)
        return self._queue.read(self._report)

    def run(self) -> None:
        """Send until `stop`. If the store fails, outcomes are kept until it works again."""
        with ExitStack() as stack:
            is_alive = is_failing = False
            while not self._must_end():
                try:
                    if not is_alive:
                        stack.enter_context(self._alive())
                        is_alive = True
                    self._step()
                    is_failing = False
                except Exception as error:
                    if not is_failing:
                        log_failure("sendonce", "Sending is paused", error)
                    is_failing = True
                    time.sleep(min(UPKEEP_SECONDS, self._queue.policy.retry_delays[0]))
                    self._tend_at = 0.0
                    self._collect(0)

    def in_background(self, poll_every: Duration | None = None) -> threading.Thread:
        if poll_every is not None:
            self._poll_seconds = seconds("poll_every", poll_every, unlimited=False)
        thread = threading.Thread(target=self.run, name="sendonce-sender", daemon=True)
        thread.start()
        return thread

    def stop(self, grace: float = STOP_GRACE_SECONDS) -> None:
        self._stop_by = time.monotonic() + grace
        self._carrier.poke()

    def _step(self) -> None:
        is_tending = time.monotonic() >= self._tend_at
        # Read first, so that a write which lands during the round is noticed after it.
        revision = None if self._airborne and self._landings else self._queue.store.revision()
        self._round()
        if is_tending and self._prune(whole=False):
            self._tend_at = 0.0
        while not self._must_end() and not self._wait(self._poll_seconds):
            if self._queue.store.revision() != revision:
                return

    @contextmanager
    def _alive(self) -> Iterator[None]:
        with self._queue.store.presence(self._dispatcher.sender):
            self._queue.pokes.append(self._carrier.poke)
            try:
                yield
            finally:
                self._queue.pokes.remove(self._carrier.poke)
                self.stop(0)
                self._collect(0)
                for airborne in list(self._airborne.values()):
                    self._give_up(airborne, Outcome("abandoned"))
                self._carrier.close()
                if self._landings:
                    with suppress(StoreError):  # Then the claims lapse, and the keys go again.
                        self._round()

    def _round(self, due_by: float | None = None) -> Round:
        queue, started = self._queue, time.monotonic()
        tend = started >= self._tend_at
        update = partial(
            self._dispatcher.round,
            landings=self._landings,
            in_flight=[airborne.flight for airborne in self._airborne.values()],
            tend=tend,
            claim=self._stop_by == math.inf,
            due_by=due_by,
        )
        result, has_changed = queue.commit(update)
        self._landings = []
        self._sent += result.sent
        for flight in result.flights:
            self._start(flight)
        if tend:
            self._tend_at = started + min(UPKEEP_SECONDS, queue.policy.claim_timeout / 4)
        if result.has_more:
            self._tend_at = 0.0
        elif result.next_check_in and due_by is None:
            self._tend_at = min(self._tend_at, time.monotonic() + result.next_check_in)
        self._has_told = has_changed and bool(queue.listeners)
        if self._has_told:
            self._carrier.set_off()  # A listener may be slow.
        if has_changed:
            queue.tell(but_for=self._carrier.poke)
        return result

    def _start(self, flight: Flight) -> None:
        queue = self._queue
        timeout = timeout_for(flight.items[0], queue.policy)
        attempts = [Attempt(item, queue.store, timeout) for item in flight.items]
        self._airborne[flight.token] = _Airborne(flight, attempts, time.monotonic() + timeout)
        self._carrier.start(flight, attempts)

    def _wait(self, at_most: float = math.inf) -> bool:
        """Until there is reason for a round. False if `at_most` seconds came first."""
        deadline = min((each.deadline for each in self._airborne.values()), default=math.inf)
        until = min(deadline, self._tend_at, self._stop_by)
        heard = self._collect(min(at_most, until - time.monotonic()))
        now = time.monotonic()
        if now >= deadline:
            for late in [each for each in self._airborne.values() if now >= each.deadline]:
                error = f"No answer within {late.attempts[0].timeout:g} s."
                self._give_up(late, Outcome.no_answer(error, timed_out=True))
        return heard or now >= until

    def _collect(self, timeout: float) -> bool:
        """Take in all that has landed. One that was given up on counts too, if it succeeded."""
        news = self._carrier.collect(max(0.0, timeout))
        for landing in filter(None, news):
            is_awaited = self._airborne.pop(landing.flight.token, None) is not None
            if is_awaited or any(outcome.name == "sent" for outcome in landing.outcomes):
                self._landings.append(landing)
        return bool(news)

    def _give_up(self, airborne: _Airborne, outcome: Outcome) -> None:
        del self._airborne[airborne.flight.token]
        self._landings.append(Landing(airborne.flight, [outcome] * len(airborne.attempts)))
        for attempt in airborne.attempts:
            attempt.cancel()

    def _was_added_to(self) -> bool:
        """A listener of the last round may have made something due."""
        return self._has_told and self._carrier.has_news()

    def _must_end(self) -> bool:
        is_stopping = self._stop_by != math.inf
        return is_stopping and (not self._airborne or time.monotonic() >= self._stop_by)

    def _prune(self, *, whole: bool) -> bool:
        """True if there is more to prune."""
        while self._queue.read(upkeep.can_prune):
            is_more = self._queue.update(upkeep.prune) == upkeep.STEP
            self._queue.store.shrink()
            if not (is_more and whole):
                return is_more
        return False

    def _report(self, ledger: Ledger) -> FlushReport:
        owner, sender = self._dispatcher.owner, self._dispatcher.sender
        left = listing.counts(ledger, owner)
        return FlushReport(
            self._sent,
            left["waiting"],
            left["sending"],
            left["stuck"],
            left["needs_confirmation"],
            claiming.next_check_in(ledger, owner, sender),
        )
