"""The outbox for asyncio: the same calls on the same code, kept off the event loop."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial, wraps
from itertools import islice
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from sendonce.db import Database
from sendonce.db.group_commit import GroupCommit
from sendonce.db.joined import in_thread
from sendonce.db.opening import Location
from sendonce.outbox import adding
from sendonce.outbox.attempt import Send
from sendonce.outbox.item_view import FlushReport, ItemView
from sendonce.outbox.ledger import PAGE
from sendonce.outbox.listeners import Listener
from sendonce.outbox.new_items import AddOptions, with_payload
from sendonce.outbox.outbox import WAIT_POLL_SECONDS, Outbox
from sendonce.outbox.queue import Clock
from sendonce.rules.policy import Duration, Policy
from sendonce.rules.status import Status
from sendonce.stores import Store

P = ParamSpec("P")
T = TypeVar("T")


def _off_the_loop(
    method: Callable[Concatenate[Outbox, P], T],
) -> Callable[Concatenate["AsyncOutbox", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncOutbox", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(partial(method, self.sync, *args, **kwargs))

    return call


async def _in_own_thread(fn: Callable[[], T]) -> T:
    """For long work, which would use up the loop's small pool."""
    executor = ThreadPoolExecutor(1, "sendonce-flush")
    try:
        return await asyncio.get_running_loop().run_in_executor(executor, fn)
    finally:
        executor.shutdown(wait=False)


class AsyncOutbox:
    """See `Outbox`. An async `send`, and every listener, runs on the caller's loop."""

    def __init__(
        self,
        store: Location | Database | Store,
        send: Send | None = None,
        policy: Policy = Policy(),
        *,
        clock: Clock | None = None,
    ) -> None:
        self.sync = Outbox(store, send, policy, clock=clock)
        self._group_commit = GroupCommit(partial(adding.add_each, self.sync._queue))

    add_many = _off_the_loop(Outbox.add_many)
    add_file = _off_the_loop(Outbox.add_file)
    get = _off_the_loop(Outbox.get)
    counts = _off_the_loop(Outbox.counts)
    cancel = _off_the_loop(Outbox.cancel)
    approve = _off_the_loop(Outbox.approve)
    approve_many = _off_the_loop(Outbox.approve_many)
    retry = _off_the_loop(Outbox.retry)
    retry_many = _off_the_loop(Outbox.retry_many)
    discard = _off_the_loop(Outbox.discard)
    refresh = _off_the_loop(Outbox.refresh)
    wake = _off_the_loop(Outbox.wake)
    close = _off_the_loop(Outbox.close)

    async def add(self, kind: str, payload: object, **options: Unpack[AddOptions]) -> ItemView:
        """Adds under way at once share a commit, in order. If cancelled, it may still be stored."""
        queue = self.sync._queue
        item, large_body = with_payload(self.sync._blank(kind, options), payload)
        if options.get("using") is not None:
            return await in_thread(partial(adding.add, queue, item, large_body, options))
        added: ItemView = await self._group_commit.call((item, large_body, options))
        return added

    async def items(
        self, status: Status | None = None, lane: str | None = None, owner: str | None = None
    ) -> AsyncIterator[ItemView]:
        items = self.sync.items(status, lane, owner)
        while page := await asyncio.to_thread(lambda: list(islice(items, PAGE))):
            for item in page:
                yield item

    async def flush(self, owner: str | None = None) -> FlushReport:
        sender = self.sync._sender(owner, asyncio.get_running_loop())
        try:
            return await _in_own_thread(sender.flush)
        finally:
            sender.stop(grace=0)

    @asynccontextmanager
    async def running(
        self, owner: str | None = None, *, poll_every: Duration | None = None
    ) -> AsyncIterator[Self]:
        sender = self.sync._sender(owner, asyncio.get_running_loop())
        thread = sender.in_background(poll_every)
        try:
            yield self
        finally:
            sender.stop()
            await _in_own_thread(thread.join)

    async def wait(
        self, key: str, timeout: Duration | None = None, *, owner: str | None = None
    ) -> ItemView:
        deadline = self.sync._deadline(timeout)
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def poke() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(changed.set)

        self.sync._queue.pokes.append(poke)
        try:
            while (item := await asyncio.to_thread(self.sync._look, key, owner, deadline)) is None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), WAIT_POLL_SECONDS)
                changed.clear()
            return item
        finally:
            self.sync._queue.pokes.remove(poke)

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """The listener may be async."""
        loop = asyncio.get_running_loop()
        tasks: set[asyncio.Future[object]] = set()  # The loop keeps only weak references.

        def call(item: ItemView) -> None:
            returned: Awaitable[object] | object = listener(item)
            if inspect.isawaitable(returned):
                task = asyncio.ensure_future(returned)
                tasks.add(task)
                task.add_done_callback(tasks.discard)

        return self.sync.subscribe(lambda item: loop.call_soon_threadsafe(call, item))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
