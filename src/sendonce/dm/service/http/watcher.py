"""Wakes event streams when there are new events for them, whichever node wrote those."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from sendonce import StoreError
from sendonce.db import Database
from sendonce.dm.service.records import events

log = logging.getLogger("sendonce.dm")

POLL_SECONDS = 0.1  # How late another node's write may be noticed.
MAX_STREAMS_PER_ACCOUNT = 64
IDLE_RATIO = 4  # Idle time for each unit of polling, so a busy node polls a fifth of the time.


class Listener:
    def __init__(self, account: str, token_hash: bytes, last_seen: int) -> None:
        self.account = account
        self.token_hash = token_hash
        self.last_seen = last_seen
        self.woken = asyncio.Event()


class Watcher:
    """One poll of the database serves all of this process's streams. With none, it sleeps."""

    def __init__(self, database: Database) -> None:
        self.is_closing = False
        self._database = database
        self._listeners: set[Listener] = set()
        self._streams: Counter[str] = Counter()
        self._wakeup = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def has_room_for(self, account: str) -> bool:
        return self._streams[account] < MAX_STREAMS_PER_ACCOUNT

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Whatever commits after this has begun will wake the listener."""
        self._listeners.add(listener)
        self._streams[listener.account] += 1
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            self._listeners.remove(listener)
            self._streams[listener.account] -= 1

    def notify(self) -> None:
        """This process has written: poll now."""
        self._wakeup.set()

    def close(self) -> None:
        self.is_closing = True
        for listener in self._listeners:
            listener.woken.set()

    async def _watch(self) -> None:
        polled_revision = None
        while self._listeners:
            self._wakeup.clear()
            try:
                revision = await asyncio.to_thread(self._database.revision)
                if revision != polled_revision:
                    started = time.monotonic()
                    await self._wake_listeners()
                    polled_revision = revision
                    idle = (time.monotonic() - started) * IDLE_RATIO
                    await asyncio.sleep(min(idle, POLL_SECONDS))
            except StoreError as error:
                log.error("%s", error)
                await asyncio.sleep(1)
            await wait_for(self._wakeup, POLL_SECONDS)

    async def _wake_listeners(self) -> None:
        listeners = list(self._listeners)
        hashes = list({listener.token_hash for listener in listeners})
        query = partial(events.last_ids_by_token, hashes=hashes)
        last_ids = await asyncio.to_thread(self._database.read, query)
        for listener in listeners:
            if last_ids.get(listener.token_hash) != listener.last_seen:
                listener.woken.set()


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
