"""Callers share an outbox, and not their signals, their context or their waiting."""

import asyncio
import gc
import itertools
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar

import apsw
import psycopg
import pytest

from sendonce import AsyncOutbox, Outbox
from tests.db.test_callers import interrupted
from tests.outbox.helpers import PATIENCE
from tests.outbox.programs import run_in_process

TENANT = ContextVar("tenant")


def add_under_signals(location, rounds=100):
    gc.disable()  # Python drops an exception that is raised while a finalizer runs.
    arrived, heard, returned = [], [], []
    numbers, stop = itertools.count(), threading.Event()

    async def send(attempt):
        arrived.append(attempt.payload)
        return "sent"

    outbox = Outbox(location, send)

    def add():
        n = next(numbers)
        options = [{}, {"key": f"given-{n:04}"}, {"decide": lambda _: None, "owner": str(n)}][n % 3]
        outbox.add("note", n, **options)
        returned.append(n)

    def keep_adding():
        while not stop.is_set():
            add()

    with ThreadPoolExecutor(2) as threads:
        others = [threads.submit(keep_adding) for _ in range(2)]
        try:
            for exception in (TimeoutError, KeyboardInterrupt):
                for _ in range(rounds):
                    assert interrupted(keep_adding, random.uniform(1e-6, 4e-3), exception)
                # Only now: any `Exception` in a listener is taken for the listener's own.
                outbox.subscribe(lambda item: heard.append(item.key))
        finally:
            stop.set()
        for other in others:
            other.result()
    assert outbox.add("note", -1).key in heard
    stored = Counter(item.payload for item in outbox.items())
    assert set(stored.values()) == {1} and stored.keys() >= set(returned)
    assert outbox.counts()["waiting"] == len(stored)
    outbox.flush(all_owners=True)
    assert Counter(arrived) == stored


def test_a_signal_during_add_doubles_nothing_and_stops_nobody(path_or_url):
    run_in_process(add_under_signals, path_or_url)


def add_in_tasks_under_signals(location):
    """Ctrl-C ends `asyncio.run`, and the program goes on with the same outbox."""
    gc.disable()
    outbox, numbers, returned = AsyncOutbox(location), itertools.count(), []

    async def keep_adding():
        while True:
            returned.append((await outbox.add("note", next(numbers))).payload)

    async def main(after):
        tasks = [asyncio.create_task(keep_adding()) for _ in range(4)]
        signal.setitimer(signal.ITIMER_REAL, after)
        await asyncio.gather(*tasks)

    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for _ in range(40):
        with pytest.raises(KeyboardInterrupt):
            asyncio.run(main(random.uniform(1e-6, 1e-2)))
    returned.append(asyncio.run(outbox.add("note", -1)).payload)
    stored = Counter(item.payload for item in outbox.sync.items())
    assert set(stored.values()) == {1} and stored.keys() >= set(returned)


def test_ctrl_c_during_async_adds_doubles_nothing(path_or_url):
    run_in_process(add_in_tasks_under_signals, path_or_url)


def test_a_cancelled_add_is_stored_at_most_once_and_the_others_once(path_or_url):
    async def start(outbox, n):
        decide = (lambda _: None) if n % 4 else None
        task = asyncio.create_task(outbox.add("note", n, decide=decide))
        for _ in range(n % 5):
            await asyncio.sleep(0)
        if n % 3 == 0:
            task.cancel()
        return task

    async def main():
        async with AsyncOutbox(path_or_url) as outbox:
            tasks = await asyncio.gather(*(start(outbox, n) for n in range(60)))
            await asyncio.wait(tasks)
            await outbox.add("note", 60)
            returned = {task.result().payload for task in tasks if not task.cancelled()}
            return returned, [item.payload async for item in outbox.items()]

    returned, stored = asyncio.run(main())
    assert {n for n in range(60) if n % 3} <= returned <= set(stored)
    assert stored == sorted(set(stored))


def test_decide_sees_its_callers_context_and_thread(path_or_url):
    local = threading.local()

    def call(n):
        TENANT.set(n)
        local.tenant, seen = n, set()
        for _ in range(10):
            outbox.add(
                "note", n, owner=str(n), decide=lambda _: seen.add((TENANT.get(), local.tenant))
            )
        return seen

    with Outbox(path_or_url) as outbox, ThreadPoolExecutor(8) as threads:
        assert list(threads.map(call, range(8))) == [{(n, n)} for n in range(8)]


def test_decide_sees_its_tasks_context(path_or_url):
    async def call(outbox, n):
        TENANT.set(n)
        seen = set()
        await outbox.add("note", n, decide=lambda _: seen.add(TENANT.get()))
        await outbox.add_file("file", b"", decide=lambda _: seen.add(TENANT.get()))
        return seen

    async def main():
        async with AsyncOutbox(path_or_url) as outbox:
            return await asyncio.gather(*(call(outbox, n) for n in range(8)))

    assert asyncio.run(main()) == [{n} for n in range(8)]


def read_everything(location, key):
    with Outbox(location) as outbox:
        items = [outbox.get(key), outbox.wait(key, 0), *outbox.items(), *outbox.items("waiting")]
        items += outbox.items(lane="a")
        shown = {(it.key, it.waits_for, it.next_try_at, len(it.payload)) for it in items}
        return shown, outbox.counts()["waiting"]


def test_reads_answer_while_another_program_holds_every_write_lock(path_or_url):
    with Outbox(path_or_url) as outbox, ThreadPoolExecutor(1) as threads:
        added = outbox.add("note", "x" * 5000, lane="a")
        if path_or_url.startswith("postgresql"):
            other = psycopg.connect(path_or_url)
            tables = other.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
            other.execute(f"LOCK {', '.join(name for (name,) in tables)} IN EXCLUSIVE MODE")
        else:
            other = apsw.Connection(path_or_url)
            other.execute("BEGIN IMMEDIATE")
        with closing(other):
            reading = threads.submit(read_everything, path_or_url, added.key)
            assert reading.result(PATIENCE) == ({(added.key, "sender", None, 5000)}, 1)


def test_a_view_is_a_snapshot_that_needs_no_store(path, send, monkeypatch):
    with Outbox(path, send) as outbox:
        first, second = (outbox.add("note", n, lane="a") for n in range(2))
        outbox.flush()
        monkeypatch.setattr(outbox.store.database, "read", lambda fn: pytest.fail("It read."))
        shown = {name: getattr(second, name) for name in dir(second) if not name.startswith("_")}
    assert (shown["status"], shown["waits_behind"], shown["payload"]) == ("waiting", first.key, 1)
