"""A sender's requests in flight. Each is a task on the sender's event loop."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from sendonce import tracing
from sendonce.errors import NotFoundError, StoreError
from sendonce.logs import log_failure
from sendonce.rules import bundles, references
from sendonce.rules.destinations import split_destination
from sendonce.rules.item import Item
from sendonce.rules.outcome import Outcome
from sendonce.rules.policy import Policy
from sendonce.rules.transitions import timeout_for
from sendonce.stores.base import Finished, Request, Store
from sendonce.stores.bodies import PART_BYTES, has_intact_parts, read_parts
from sendonce.transports.base import CANNOT_WITHDRAW, Attempt
from sendonce.transports.destination import Destination
from sendonce.transports.functions import SendFunction, outcome_of_exception
from sendonce.transports.hooks import RequestReport
from sendonce.transports.threads import in_thread


class _Running(NamedTuple):
    request: Request
    attempts: list[Attempt]
    deadline: float
    task: asyncio.Task[None]


class Requests:
    def __init__(
        self,
        store: Store,
        policy: Policy,
        destinations: Mapping[str, Destination],
        overdue: Counter[str],
        on_finish: Callable[[], None],
    ) -> None:
        """`overdue` counts, by destination, attempts that were given up and have not ended yet."""
        self._store = store
        self._policy = policy
        self._destinations = destinations
        self._senders = {
            name: each.transport or SendFunction(each.send) for name, each in destinations.items()
        }
        self._overdue = overdue
        self._on_finish = on_finish
        self._running: dict[str, _Running] = {}
        self.largest_bundles: dict[str, int] = {}  # By name, where one was refused as too large.
        self.finished: list[Finished] = []  # Not yet recorded in the store.
        self.reports: list[RequestReport] | None = None  # Kept only if there are hooks.

    def __len__(self) -> int:
        return len(self._running)

    def in_flight(self) -> list[Request]:
        return [each.request for each in self._running.values()]

    def start(self, requests: list[Request]) -> None:
        loop, now = asyncio.get_running_loop(), time.monotonic()
        is_traced = bool(requests) and tracing.is_in_use()
        for request in requests:
            # A call of `on_sent` that was given up would run beside the next one.
            first = request.items[0]
            timeout = math.inf if first.awaits_callback else timeout_for(first, self._policy)
            items = request.items[:1] if request.bundle else request.items
            attempts = [Attempt(item, self._store, timeout) for item in items]
            task = loop.create_task(self._make(request, attempts, is_traced))
            self._running[request.token] = _Running(request, attempts, now + timeout, task)

    def next_deadline(self) -> float:
        return min((each.deadline for each in self._running.values()), default=math.inf)

    def time_out(self) -> None:
        now = time.monotonic()
        for late in [each for each in self._running.values() if now >= each.deadline]:
            error = f"No answer within {late.attempts[0].timeout:g} s."
            self._give_up(late, Outcome.no_answer(error, timed_out=True))

    def abandon(self, tokens: Container[str] | None = None) -> None:
        """Give up the requests that have these tokens, or else all."""
        for token, each in list(self._running.items()):
            if tokens is None or token in tokens:
                self._give_up(each, Outcome("abandoned"))

    def _give_up(self, running: _Running, outcome: Outcome) -> None:
        request = running.request
        del self._running[request.token]
        self.finished.append(Finished(request, [outcome] * len(request.items)))
        self._report(running, self.finished[-1].outcomes)
        for attempt in running.attempts:
            attempt.cancel()
        running.task.cancel()
        self._overdue[request.destination] += 1
        running.task.add_done_callback(lambda _: self._end_overdue(request.destination))

    def _end_overdue(self, destination: str) -> None:
        self._overdue[destination] -= 1
        if not self._overdue[destination]:
            del self._overdue[destination]

    def _report(self, running: _Running, outcomes: Sequence[Outcome]) -> None:
        first = running.request.items[0]
        if self.reports is not None and not first.awaits_callback:
            took = time.monotonic() - running.deadline + running.attempts[0].timeout
            self.reports.append(RequestReport(first.to or None, outcomes, took))

    async def _make(self, request: Request, attempts: list[Attempt], is_traced: bool) -> None:
        try:
            if is_traced and not request.items[0].awaits_callback:
                from sendonce.sender.spans import traced

                outcomes = await traced(request, lambda: self._send(request, attempts))
            else:
                outcomes = await self._send(request, attempts)
        except BaseException as error:  # Also a user's `sys.exit()`, which would end the loop.
            if request.token not in self._running:
                return
            log_failure("sendonce", "An attempt failed", error)
            outcomes = [outcome_of_exception(error)] * len(request.items)
        if awaited := self._running.pop(request.token, None):
            self._report(awaited, outcomes)
        # One that was given up has been recorded as such. If it succeeded after all, that counts.
        if awaited or any(outcome.name == "sent" for outcome in outcomes):
            self.finished.append(Finished(request if awaited else _late(request), outcomes))
            self._on_finish()

    async def _send(self, request: Request, attempts: list[Attempt]) -> list[Outcome]:
        """`attempts` is changed in place, so that those which are made are the ones cancelled."""
        items, first = request.items, request.items[0]
        name = split_destination(request.destination)[0]
        transport = self._destinations[name].transport
        if first.withdrawing:
            empty = replace(first, body=b"", size=0, parts=None, content_type=None)
            attempts[0] = Attempt(empty, self._store, attempts[0].timeout)
            return [await transport.withdraw(attempts[0]) if transport else CANNOT_WITHDRAW]
        if not first.awaits_callback and (request.bundle or any(map(_needs_preparing, items))):
            try:
                checked = await self._checked(request)
            except StoreError as error:
                return [Outcome.postponed(str(error))] * len(items)
            if None in checked:
                return [Outcome("not_run" if each else "damaged") for each in checked]
            going = [references.filled(it) if it.refs else it for it in filter(None, checked)]
            going = [bundles.as_one(going, request.bundle)] if request.bundle else going
            attempts[:] = [Attempt(item, self._store, attempts[0].timeout) for item in going]
        if len(attempts) == 1:
            outcomes = [await self._senders[name].send_async(attempts[0])]
        else:
            assert transport is not None  # Only a transport offers batches.
            outcomes = await transport.send_batch_async(attempts)
        if list(map(type, outcomes or ())) != [Outcome] * len(attempts):
            mistake = "The transport ran, and did not return an Outcome for each attempt."
            return [Outcome.unclear(mistake)] * len(items)
        if not request.bundle:
            return outcomes
        if bundles.is_too_large(outcomes[0]):
            self.largest_bundles[name] = max(1, len(items) // 2)
        return bundles.outcomes_for(len(items), outcomes[0])

    async def _checked(self, request: Request) -> Sequence[Item | None]:
        """Its items, with None for each whose parts are damaged. Parts are read off the loop."""

        def checked(item: Item) -> Item | None:
            can_stream = item.content_type or not (item.refs or request.bundle)
            try:
                if item.size <= 4 * PART_BYTES or not can_stream:
                    item = replace(item, body=b"".join(read_parts(self._store, item)))
            except NotFoundError:
                return None
            return item if has_intact_parts(self._store, item) else None

        if not any(item.parts for item in request.items):
            return request.items
        return await in_thread(lambda: [checked(it) if it.parts else it for it in request.items])


def _needs_preparing(item: Item) -> bool:
    return bool(item.parts or item.refs)


def _late(request: Request) -> Request:
    """Under no lease's token, so that only its successes are recorded."""
    return replace(request, token="", probes=())
