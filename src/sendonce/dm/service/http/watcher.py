"""Wakes event streams when there is news for them, whichever node wrote it."""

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
RESTS_PER_LOOK = 4  # On a busy node, looking takes a fifth of the time at most.


class Listener:
    def __init__(self, account: str, token_hash: bytes, last_seen: int) -> None:
        self.account = account
        self.token_hash = token_hash
        self.last_seen = last_seen
        self.woken = asyncio.Event()


class Watcher:
    """One look at the database serves all of this process's streams. With none, it sleeps."""

    def __init__(self, database: Database) -> None:
        self.is_closing = False
        self._database = database
        self._listeners: set[Listener] = set()
        self._streams: Counter[str] = Counter()
        self._nudged = asyncio.Event()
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

    def nudge(self) -> None:
        """This process has written: look now."""
        self._nudged.set()

    def close(self) -> None:
        self.is_closing = True
        for listener in self._listeners:
            listener.woken.set()

    async def _watch(self) -> None:
        looked_at = None
        while self._listeners:
            self._nudged.clear()
            try:
                revision = await asyncio.to_thread(self._database.revision)
                if revision != looked_at:
                    started = time.monotonic()
                    await self._wake_those_behind()
                    looked_at = revision
                    rest = (time.monotonic() - started) * RESTS_PER_LOOK
                    await asyncio.sleep(min(rest, POLL_SECONDS))
            except StoreError as error:
                log.error("%s", error)
                await asyncio.sleep(1)
            await wait_for(self._nudged, POLL_SECONDS)

    async def _wake_those_behind(self) -> None:
        listeners = list(self._listeners)
        hashes = list({listener.token_hash for listener in listeners})
        look = partial(events.last_ids_by_token, hashes=hashes)
        last_ids = await asyncio.to_thread(self._database.read, look)
        for listener in listeners:
            if last_ids.get(listener.token_hash) != listener.last_seen:
                listener.woken.set()


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
