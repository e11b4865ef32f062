import asyncio
import inspect
import threading

import pytest

from sendonce import AsyncOutbox, Http, InvalidInputError, KeyInUseError, Outbox, Policy
from tests.outbox.helpers import PATIENCE, Gate, count_calls, raw_server


def test_it_has_every_call_of_the_outbox():
    calls = {name for name, _ in inspect.getmembers(Outbox, callable) if name[0] != "_"}
    assert calls <= set(dir(AsyncOutbox))


def test_items_go_over_http_and_can_be_listed_and_acted_on(path):
    async def main(url):
        async with AsyncOutbox(path, Http(url)) as outbox:
            assert await outbox.cancel((await outbox.add("/notes", "cancelled")).key)
            await outbox.add_many("/notes", range(300), lane="a")
            asks = await outbox.add_file("/files", b"file", lane="a", ask_after=0)
            assert (await outbox.flush()).sent == 300
            async with outbox.running():
                assert await outbox.approve(asks.key)
                assert (await outbox.wait(asks.key, PATIENCE)).status == "sent"
            assert len([item async for item in outbox.items("sent")]) == 301
            assert (await outbox.counts())["sent"] == 301

    with raw_server() as server:
        asyncio.run(main(server.url))
    assert [seen.body for seen in server.seen] == [b"%d" % n for n in range(300)] + [b"file"]


def test_an_async_send_and_every_listener_run_on_the_callers_loop(store):
    async def main():
        loops, done = set(), asyncio.Event()

        async def send(attempt):
            loops.add(asyncio.get_running_loop())
            return "sent"

        async def async_listener(item):
            if (await outbox.wait(item.key)).status == "sent":
                done.set()

        outbox = AsyncOutbox(store, send)
        outbox.subscribe(lambda item: loops.add(asyncio.get_running_loop()))
        outbox.subscribe(async_listener)
        await outbox.add("note", 1)
        assert (await outbox.flush()).sent == 1
        await done.wait()
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(main())


@pytest.mark.parametrize("is_plain", [True, False])
def test_adds_under_way_at_once_share_a_commit_and_keep_their_order(store, monkeypatch, is_plain):
    commits = count_calls(monkeypatch, store.database, "transact_reserved")

    async def main():
        outbox = AsyncOutbox(store)
        payloads = [[n, "x" * (0 if is_plain or n % 3 else 5000)] for n in range(50)]
        await asyncio.gather(*(outbox.add("note", each, lane="a") for each in payloads))
        assert 0 < len(commits) <= 2
        assert [item.payload async for item in outbox.items()] == payloads

    asyncio.run(main())


def test_one_refused_add_among_many_fails_alone(store):
    async def main():
        outbox = AsyncOutbox(store)
        results = await asyncio.gather(
            outbox.add("note", 1, key="order-0001"),
            outbox.add("note", 2, key="order-0001"),
            outbox.add("note", 3, decide=lambda items: 1 / 0),
            outbox.add("note", {4}),
            outbox.add("note", 5),
            return_exceptions=True,
        )
        errors = [KeyInUseError, ZeroDivisionError, InvalidInputError]
        assert list(map(type, results[1:4])) == errors
        assert [item.payload async for item in outbox.items()] == [1, 5]

    asyncio.run(main())


def test_the_loop_goes_on_while_the_store_is_held_by_another(store, threads):
    gate = Gate()

    def hold(tx):
        if tx.engine == "postgresql":
            tx.execute("LOCK sendonce_backlog, sendonce_lanes IN EXCLUSIVE MODE")
        gate()

    async def main():
        outbox = AsyncOutbox(store, lambda attempt: "sent")
        key = (await outbox.add("note", 1)).key
        threads.submit(store.database.transact, hold)
        gate.wait_until_reached()
        calls = [outbox.add("note", 2), outbox.add_many("note", [3]), outbox.wake()]
        calls += [outbox.get(key), outbox.retry(key), outbox.flush(), anext(outbox.items())]
        all_done = asyncio.gather(*calls)
        await asyncio.sleep(0.02)
        assert not all_done.done()
        gate.open()
        await all_done
        assert sum((await outbox.counts()).values()) == 3

    asyncio.run(main())


def test_cancelling_a_flush_cancels_its_attempt_and_loses_nothing(store):
    async def main():
        started, cancelled, again = asyncio.Event(), asyncio.Event(), threading.Event()

        async def send(attempt):
            try:
                started.set()
                return "sent" if again.is_set() else await asyncio.Event().wait()
            finally:
                cancelled.set()

        outbox = AsyncOutbox(store, send, Policy(retry_delays=[0.01]))
        key = (await outbox.add("note", 1)).key
        flushing = asyncio.create_task(outbox.flush())
        await started.wait()
        flushing.cancel()
        await cancelled.wait()
        again.set()
        async with outbox.running():
            assert (await outbox.wait(key, PATIENCE)).status == "sent"

    asyncio.run(main())


def test_one_outbox_serves_one_loop_after_another(store):
    outbox = AsyncOutbox(store)
    keys = [asyncio.run(outbox.add("note", n)).key for n in range(2)]
    assert [asyncio.run(outbox.wait(key, 0)).payload for key in keys] == [0, 1]


def test_it_attaches_to_another_programs_outbox(path):
    async def main():
        async with AsyncOutbox.attach(path) as attached:
            return await attached.counts()

    with Outbox(path) as outbox:
        outbox.add("note", 1)
        assert asyncio.run(main())["waiting"] == 1
