"""Holding Starlette's and Litestar's background tasks back until a keyed request has committed.

The commit must wait for the app to return, since a dependency may commit its session after the
answer, and the app runs its tasks before that. Neither framework has a hook there, so the call of
a task is wrapped. Outside a keyed request the wrapper does nothing.
"""

import asyncio
import gc
import sys
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial
from tempfile import SpooledTemporaryFile
from types import FunctionType, ModuleType
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.orm import InstanceState, Session

_Call = Callable[[], Coroutine[Any, Any, None]]

_MODULES = ("starlette.background", "litestar.background_tasks")
# A session, a row and an upload are closed by the time that the app returns.
_ENDS_WITH_REQUEST = (Session, Connection, InstanceState, SpooledTemporaryFile)
# These lead to other requests' objects.
_SHARED = (type, ModuleType, Engine, asyncio.AbstractEventLoop, asyncio.Future)
_SEARCH_DEPTH = 8  # An attribute or a closure's variable takes up to two steps.

_holder: ContextVar["HeldTasks | None"] = ContextVar("holder", default=None)


class HeldTasks:
    def __init__(self) -> None:
        self._calls: deque[tuple[_Call, Context]] = deque()
        self._is_holding = False

    @contextmanager
    def holding(self) -> Iterator[None]:
        for name in _MODULES:
            if name in sys.modules:
                _wrap(sys.modules[name].BackgroundTask)
        token, self._is_holding = _holder.set(self), True
        try:
            yield
        finally:
            self._is_holding = False
            _holder.reset(token)

    async def take(self, task: object, call: _Call) -> None:
        if not self._is_holding:  # From a task that the request spawned, and that outlasted it.
            await call()
        elif not _needs_request(task):
            self._calls.append((call, copy_context()))
        else:
            await self.run()  # Tasks keep their order.
            await call()

    async def run(self) -> None:
        while self._calls:
            call, context = self._calls.popleft()
            context.run(_holder.set, None)  # A task may call another.
            await asyncio.create_task(call(), context=context)


@cache
def _wrap(kind: Any) -> None:
    original = kind.__call__

    async def call(task: object) -> None:
        holder = _holder.get()
        await (holder.take(task, partial(original, task)) if holder else original(task))

    kind.__call__ = call


def _needs_request(task: object) -> bool:
    """Whether its function or arguments hold something that ends with the request."""
    level = [task]
    seen: set[int] = set()
    for _ in range(_SEARCH_DEPTH):
        fresh = {id(value): value for value in level if id(value) not in seen}
        seen.update(fresh)
        level = []
        for value in fresh.values():
            if isinstance(value, _ENDS_WITH_REQUEST):
                return True
            if isinstance(value, FunctionType):  # Not its globals, which outlast any request.
                level += [value.__closure__, value.__defaults__]
            elif not isinstance(value, _SHARED):
                level += gc.get_referents(value)
    return False
