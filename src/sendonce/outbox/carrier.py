"""Makes a sender's attempts, and hands back what has landed.

An attempt that cannot block may be a task on an event loop, which the sender's own thread runs
while it waits. That spares about ten thread switches an item. Any other attempt gets a thread.
"""

import asyncio
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from queue import Empty, SimpleQueue
from typing import Any

from sendonce.errors import MisuseError
from sendonce.logs import log_failure
from sendonce.outbox.attempt import Attempt, Transport
from sendonce.outbox.bodies import INLINE_BYTES
from sendonce.outbox.settling import Flight, Landing
from sendonce.rules.outcome import Outcome

# A commit costs much the same for one answer as for many. So the first of the tasks to land waits
# for half of them, but only this long.
_GATHER_SECONDS = 0.003


class Carrier:
    """Only `poke` may be called from another thread than the sender's."""

    def __init__(self, transport: Transport, *, use_loop: bool) -> None:
        self._transport = transport
        self._use_loop = use_loop and transport.can_send_async
        self._inbox: SimpleQueue[Landing | None] = SimpleQueue()  # None is a poke.
        self._threads = _Threads(self._put)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._waiting_on: asyncio.AbstractEventLoop | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._interruptions: list[BaseException] = []

    def start(self, flight: Flight, attempts: list[Attempt]) -> None:
        attempt = attempts[0]
        is_light = len(attempts) == 1 and not attempt.is_file and attempt.size <= INLINE_BYTES
        if is_light and self._use_loop and self._loop:
            self._tasks[flight.token] = self._loop.create_task(self._fly_async(flight, attempt))
        else:
            self._threads.start(partial(self._fly, flight, attempts))

    def set_off(self) -> None:
        """Have the requests leave now, and not at the next `collect`."""
        if self._tasks:
            self._run_loop(0)

    def poke(self) -> None:
        self._put(None)

    def has_news(self) -> bool:
        return not self._inbox.empty()

    def collect(self, timeout: float) -> list[Landing | None]:
        """All that has come, after waiting up to `timeout` seconds for the first."""
        if self._tasks:
            self._run_loop(timeout)
            timeout = 0
        try:
            first = self._inbox.get(timeout=timeout)
        except Empty:
            return []
        return [first, *(self._inbox.get_nowait() for _ in range(self._inbox.qsize()))]

    def close(self) -> None:
        self._threads.close()
        if loop := vars(self).get("_loop"):
            for task in self._tasks.values():
                task.cancel()
            while not all(task.done() for task in self._tasks.values()):
                self._run_loop(0)
            loop.close()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop | None:
        """None if `flush` was called from a coroutine: a thread can run only one loop."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            loop = new_event_loop()
            loop.set_exception_handler(self._note_error)
            return loop
        return None

    def _note_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """On the main thread a signal's handler can raise anywhere, and its caller must hear."""
        error = context.get("exception")
        if error and threading.current_thread() is threading.main_thread():
            self._interruptions.append(error)
            loop.stop()
        elif error:
            log_failure("sendonce", "An attempt failed", error)

    def _run_loop(self, timeout: float) -> None:
        """One pass at least, and then until something comes or the time is up."""
        loop = self._waiting_on = self._loop  # Set first, so that no `_put` is missed.
        assert loop is not None
        self._timers = [loop.call_later(0 if self.has_news() else timeout, loop.stop)]
        try:
            loop.run_forever()
        finally:
            self._waiting_on = None
            for timer in self._timers:
                timer.cancel()
        if self._interruptions:
            raise self._interruptions.pop()

    def _put(self, message: Landing | None) -> None:
        self._inbox.put(message)
        if loop := self._waiting_on:
            with suppress(RuntimeError):  # It has just been closed.
                loop.call_soon_threadsafe(loop.stop)

    def _fly(self, flight: Flight, attempts: list[Attempt]) -> Landing:
        transport = self._transport
        try:
            outcomes = (
                [transport(attempts[0])] if len(attempts) == 1 else transport.send_batch(attempts)
            )
            if list(map(type, outcomes)) != [Outcome] * len(attempts):
                raise MisuseError("A transport must return an Outcome for each attempt.")
        except BaseException as error:
            if not attempts[0].cancelled.is_set():
                log_failure("sendonce", "An attempt failed", error)
            outcomes = [_unanswered(error)] * len(attempts)
        return Landing(flight, outcomes)

    async def _fly_async(self, flight: Flight, attempt: Attempt) -> None:
        loop = self._tasks[flight.token].get_loop()
        try:
            outcome = await self._transport.send_async(attempt)
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            self._note_error(loop, {"exception": error})
            outcome = _unanswered(error)
        self._inbox.put(Landing(flight, [outcome]))
        del self._tasks[flight.token]
        landed = self._inbox.qsize()
        if landed >= len(self._tasks):
            loop.stop()
        elif landed == 1:
            self._timers.append(loop.call_later(_GATHER_SECONDS, loop.stop))


def _unanswered(error: BaseException) -> Outcome:
    """Whatever went wrong, the request may have left."""
    return Outcome.no_answer(f"{type(error).__name__}: {error}")


def new_event_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


class _Threads:
    """One for each job under way. One that hangs is left behind, and holds up no exit."""

    def __init__(self, land: Callable[[Landing], None]) -> None:
        self._land = land
        self._jobs: SimpleQueue[Callable[[], Landing] | None] = SimpleQueue()
        self._idle: SimpleQueue[None] = SimpleQueue()
        self._count = 0

    def start(self, job: Callable[[], Landing]) -> None:
        if self._idle.empty():
            threading.Thread(target=self._work, name="sendonce-attempt", daemon=True).start()
            self._count += 1
        else:
            self._idle.get_nowait()
        self._jobs.put(job)

    def close(self) -> None:
        for _ in range(self._count):
            self._jobs.put(None)

    def _work(self) -> None:
        for job in iter(self._jobs.get, None):
            landing = job()
            self._idle.put(None)  # Before the sender hears, so that it starts no needless thread.
            self._land(landing)
