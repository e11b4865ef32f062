"""The bridge to a `send` that is a plain function, sync or async."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable
from typing import get_args

from sendonce.errors import MisuseError
from sendonce.outbox.attempt import Attempt, Send, Shorthand, Transport
from sendonce.rules.outcome import Outcome


class FunctionTransport(Transport):
    """A user's function. An async one runs on `loop`, or else on a loop of our own."""

    def __init__(self, send: Send, loop: asyncio.AbstractEventLoop | None) -> None:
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
        raise MisuseError(f"send must return an Outcome, and returned {type(returned).__name__}.")

    def _await(self, awaitable: Awaitable[object], attempt: Attempt) -> object:
        async def run() -> object:
            return await awaitable

        future = asyncio.run_coroutine_threadsafe(run(), self._loop or _own_loop())
        attempt.on_cancel(future.cancel)
        return future.result()


_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _own_loop() -> asyncio.AbstractEventLoop:
    """One for the life of the process, since a user's HTTP session is tied to its first loop."""
    if os.getpid() not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), loop) is loop:
            threading.Thread(target=loop.run_forever, name="sendonce-loop", daemon=True).start()
        else:
            loop.close()
    return _loops[os.getpid()]
