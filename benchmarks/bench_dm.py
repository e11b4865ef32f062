"""The DM service, in a process of its own on SQLite."""

import asyncio
import statistics
import time
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import uvloop

from benchmarks.bench_server import ENTRY, ROUND_TRIP, against
from benchmarks.harness import Row, compare, medians, scratch, seconds_for
from benchmarks.load import keyed_rate
from sendonce import Http, Outbox
from sendonce.dm.service.server import allow_many_connections
from sendonce.testing import FaultyLink
from tests.support.dm import running_as_process

MESSAGE = {"message_content": "x" * 225}  # About 250 bytes as JSON.
FRIENDS = 50


@contextmanager
def service(friends):
    """Yields it, one account, and that account's friends."""
    with scratch() as folder, running_as_process(folder / "dm.sqlite3") as dm:
        ada = dm.person("ada")
        ada.fetch("/me")  # The process has started.
        yield dm, ada, [dm.person(f"friend{number}") for number in range(friends)]


def bearer(caller):
    return {"Authorization": f"Bearer {caller.token}"}


def send_rate(count):
    with service(FRIENDS) as (dm, ada, friends):
        urls = [f"{dm.url}/api/v1/conversations/{friend}/messages" for friend in friends]
        rate = keyed_rate(urls, MESSAGE, count, headers=bearer(ada))
        summaries = ada.fetch("/conversations")["items"]
        assert sum(summary["last_message"]["seq"] for summary in summaries) == count
    return rate


def send_row(count):
    plain = partial(
        against, "sendonce", count, lambda url, n: keyed_rate(f"{url}/entries", ENTRY, n)
    )
    others = {"a Receiver's plain insert": plain}
    return compare("DM sends, 50 connections", "/s", 0.4, partial(send_rate, count), others)


def slow_link_rate(count, **options):
    texts = [f"Message {number}" for number in range(count)]
    with service(1) as (dm, ada, (bob,)), FaultyLink(dm.url, round_trip=ROUND_TRIP) as link:
        http = Http(link.url, headers=bearer(ada), sendonce_server=True, **options)
        with scratch() as folder, Outbox(folder / "outbox.db", http) as outbox:
            kind = f"POST /api/v1/conversations/{bob}/messages"
            outbox.add_many(kind, ({"message_content": text} for text in texts), lane="bob")
            took = seconds_for(outbox.flush)
        assert bob.texts(ada) == texts
    return count / took


def slow_link_row():
    # One at a time, the rate does not depend on the count, so fewer messages spare the wait.
    others = {"one request at a time": partial(slow_link_rate, 30, batches=False)}
    work = "1,000 DM messages of one conversation, 100 ms round trip"
    return compare(work, "/s", 40, partial(slow_link_rate, 1000), others)


def repeat_first_messages(tx, length):
    """Make every thread this long, with the rows that so many sends would have left."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    tx.execute(
        f"{numbers} INSERT INTO dm_messages SELECT conversation, i, sender, key || i, created_at,"
        " written_at, emergency, content FROM n CROSS JOIN (SELECT * FROM dm_messages)",
        (length,),
    )
    tx.execute(
        f"{numbers} INSERT INTO dm_events SELECT account, id + i * {FRIENDS}, kind, address, i"
        " FROM n CROSS JOIN (SELECT * FROM dm_events)",
        (length,),
    )
    tx.execute("UPDATE dm_members SET last_seq = ?, unread = unread * ?", (length, length))


@contextmanager
def reader_with(messages):
    with service(FRIENDS) as (dm, ada, friends):
        for friend in friends:
            friend.send(ada, MESSAGE["message_content"])
        dm.database.transact(partial(repeat_first_messages, length=messages // FRIENDS))
        stored = dm.database.read(lambda tx: tx.execute("SELECT count(*) FROM dm_messages"))
        assert stored == [(messages,)]
        yield ada


def read_ms(caller, path, size):
    times = []
    for _ in range(200):
        start = time.perf_counter()
        answer = caller.get(path, params={"limit": size})
        times.append(time.perf_counter() - start)
    assert len(answer.json()["items"]) == size
    return statistics.median(times) * 1000


def size_rows():
    reads = {
        "Listing DM conversations": ("/conversations", FRIENDS),
        "Opening a DM thread": ("/conversations/c:friend7/messages", 1000 // FRIENDS),
    }
    with reader_with(1000) as few, reader_with(1_000_000) as many:
        for work, asked in reads.items():
            ms = medians({n: partial(read_ms, n, *asked) for n in (few, many)})
            others = {"with 1,000": ms[few]}
            yield Row(f"{work}, 1,000,000 messages", "ms", ms[many], others, 1.5, True)


async def streams_that_hear(url, listeners, speak):
    """Open a stream for each, and count those that then get the message."""

    async def open_stream(caller):
        reader, writer = await asyncio.open_connection(urlsplit(url).hostname, urlsplit(url).port)
        head = f"GET /api/v1/events HTTP/1.1\r\nHost: dm\r\nAuthorization: Bearer {caller.token}"
        writer.write(f"{head}\r\n\r\n".encode())
        await reader.readuntil(b"event: ready")
        return reader, writer

    streams = await asyncio.gather(*map(open_stream, listeners))
    await asyncio.to_thread(speak)
    hearing = [asyncio.create_task(reader.readuntil(b"To all")) for reader, _ in streams]
    done, _ = await asyncio.wait(
        hearing, timeout=15
    )  # Less than a heartbeat, which also wakes one.
    for _, writer in streams:
        writer.close()
    return sum(task.exception() is None for task in done)


def streams_row(count):
    allow_many_connections()
    with service(count) as (dm, ada, friends):

        def speak():
            for start in range(0, count, 50):
                ada.send(ada.group(f"from{start}", *friends[start : start + 50]), "To all")

        heard = uvloop.run(streams_that_hear(dm.url, friends, speak))
    return Row("Open DM event streams that each get a message", "streams", heard, {}, count)


def rows():
    yield send_row(12_000)
    yield slow_link_row()
    yield from size_rows()
    yield streams_row(1000)
