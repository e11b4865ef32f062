"""Calling the user's functions, plain or async, from the sender's event loop."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, get_args

from sendonce.errors import MisuseError
from sendonce.rules.outcome import Outcome
from sendonce.transports.base import Attempt, Send, Shorthand
from sendonce.transports.threads import in_thread, on_loop

# Set by an `AsyncOutbox`: the loop of its caller, to which the user's sessions are tied.
users_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("users_loop", default=None)

_SHORTHANDS = {name: Outcome(name) for name in get_args(Shorthand)}


class UserFunction:
    def __init__(self, fn: Callable[[Any], Any], *, keep_late_result: bool = False) -> None:
        """With `keep_late_result`, a plain function's result counts even after a cancellation."""
        self._fn = fn
        self._keep_late_result = keep_late_result
        self._is_async = any(map(inspect.iscoroutinefunction, (fn, type(fn).__call__)))

    async def __call__(self, argument: object) -> Any:
        if self._is_async:
            return await _on_users_loop(self._fn(argument))
        returned = await in_thread(self._fn, argument, keep_result=self._keep_late_result)
        # A plain function can still hand back a coroutine, as a lambda does.
        return await _on_users_loop(returned) if inspect.isawaitable(returned) else returned


def _on_users_loop(awaitable: Awaitable[Any]) -> Awaitable[Any]:
    loop = users_loop.get()
    return awaitable if loop is None else on_loop(loop, awaitable)


class SendFunction:
    """Gives a `send` function the method that the sender calls on a transport."""

    def __init__(self, send: Send) -> None:
        self._send = UserFunction(send, keep_late_result=True)

    async def send_async(self, attempt: Attempt) -> Outcome:
        returned = await self._send(attempt)
        if isinstance(returned, Outcome):
            return returned
        if isinstance(returned, str) and returned in _SHORTHANDS:
            return _SHORTHANDS[returned]
        raise MisuseError(f"send must return an Outcome, and returned {type(returned).__name__}.")
