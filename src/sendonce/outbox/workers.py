"""The threads that make attempts, and the bridge to a `send` that is a plain function."""

import inspect
import logging
import os
import threading
import traceback
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import TYPE_CHECKING, get_args

from sendonce.outbox.attempt import Attempt, Send, Shorthand, Transport
from sendonce.rules.outcome import Outcome

if TYPE_CHECKING:
    import asyncio

log = logging.getLogger("sendonce")


class Workers:
    """A thread for each request in flight. One that hangs is left behind, and holds up no exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads = 0

    def start(self, job: Callable[[], None], running: int) -> None:
        """`running` is how many jobs have not ended, this one included."""
        if running > self._threads:
            threading.Thread(target=self._work, name="sendonce-attempt", daemon=True).start()
            self._threads += 1
        self._jobs.put(job)

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    def _work(self) -> None:
        for job in iter(self._jobs.get, None):
            job()


def make_attempts(transport: Transport, attempts: list[Attempt]) -> list[Outcome]:
    """Whatever goes wrong, the request may have left, so it is no answer."""
    try:
        outcomes = (
            [transport(attempts[0])] if len(attempts) == 1 else transport.send_batch(attempts)
        )
        if list(map(type, outcomes)) != [Outcome] * len(attempts):
            raise TypeError("A transport must return an Outcome for each attempt.")
        return outcomes
    except BaseException as error:
        # The exception's words may quote the payload, so the log gets only its type and place.
        place = traceback.extract_tb(error.__traceback__)[-1]
        name = type(error).__name__
        if not attempts[0].cancelled.is_set():
            log.warning("send raised %s at %s:%s.", name, place.filename, place.lineno)
        return [Outcome.no_answer(f"{name}: {error}")] * len(attempts)


class FunctionTransport(Transport):
    """A user's function. An async one runs on `loop`, or else on a loop of our own."""

    def __init__(self, send: Send, loop: "asyncio.AbstractEventLoop | None") -> None:
        self._send = send
        self._loop = loop

    def __call__(self, attempt: Attempt) -> Outcome:
        returned: object = self._send(attempt)
        if inspect.isawaitable(returned):
            returned = self._await(returned, attempt)
        if isinstance(returned, Outcome):
            return returned
        for name in get_args(Shorthand):
            if returned == name:
                return Outcome(name)
        raise TypeError(f"send must return an Outcome, and returned {type(returned).__name__}.")

    def _await(self, awaitable: Awaitable[object], attempt: Attempt) -> object:
        import asyncio

        async def run() -> object:
            return await awaitable

        future = asyncio.run_coroutine_threadsafe(run(), self._loop or _own_loop())
        attempt.on_cancel(future.cancel)
        return future.result()


_loops: "dict[int, asyncio.AbstractEventLoop]" = {}


def _own_loop() -> "asyncio.AbstractEventLoop":
    """One for the life of the process, since a user's HTTP session is tied to its first loop."""
    import asyncio

    if os.getpid() not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), loop) is loop:
            threading.Thread(target=loop.run_forever, name="sendonce-loop", daemon=True).start()
        else:
            loop.close()
    return _loops[os.getpid()]
