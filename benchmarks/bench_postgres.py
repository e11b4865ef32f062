"""Draining an outbox that is kept in PostgreSQL, nearby and 5 ms away."""

import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode
from pyreqwest.client import ClientBuilder

from benchmarks.bench_drain import fill
from benchmarks.delay import delayed_port
from benchmarks.harness import PAYLOAD, Row, compare, medians
from benchmarks.sink import arrived, running_sink
from sendonce import Http, Outbox, Policy
from tests.support.postgres import INSTALL, Cluster, find_binaries

COUNT = 24_000
ROUND_TRIP = 0.005


def fill_outbox(database, lanes):
    with Outbox(database) as outbox:
        fill(outbox, COUNT, lanes)


def flush(concurrency, database, url, start):
    with Outbox(database, Http(url), Policy(concurrency=concurrency)) as outbox:
        outbox.flush("nobody")  # It loads and connects, as the peer has when its clock starts.
        start.wait()
        started = time.monotonic()
        outbox.flush()
        return started, time.monotonic()


def fill_pgqueuer(database):
    async def enqueue():
        connection = await asyncpg.connect(database)
        queries = Queries(AsyncpgDriver(connection))
        await queries.install()
        bodies = [json.dumps({**PAYLOAD, "n": n}).encode() for n in range(COUNT)]
        await queries.enqueue(["post"] * COUNT, bodies, [0] * COUNT)
        await connection.execute("ANALYZE")
        await connection.close()

    uvloop.run(enqueue())


def run_pgqueuer(batch, database, url, start):
    """It keeps no order. It takes `batch` jobs at once, with no limit on those in flight."""

    async def work():
        connection = await asyncpg.connect(database)
        manager = QueueManager(Queries(AsyncpgDriver(connection)))
        async with ClientBuilder().max_connections(64).build() as client:

            @manager.entrypoint("post")
            async def deliver(job):
                headers = {"content-type": "application/json", "idempotency-key": str(job.id)}
                request = client.post(f"{url}/entries").headers(headers).body_bytes(job.payload)
                assert (await request.build().send()).status == 201

            start.wait()
            started = time.monotonic()
            await manager.run(batch_size=batch, mode=QueueExecutionMode.drain)
            ended = time.monotonic()
        await connection.close()
        return started, ended

    return uvloop.run(work())


def rate(cluster, url, port, prepare, work, processes=1):
    """Items a second, with `work` in that many processes, which reach the database at `port`."""
    database = cluster.new_database()
    prepare(database)
    remote = database.replace(f":{cluster.port}/", f":{port}/")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
        start = manager.Barrier(processes)
        workers = [pool.submit(work, remote, url, start) for _ in range(processes)]
        starts, ends = zip(*(each.result() for each in workers), strict=True)
    assert arrived(url) == COUNT
    cluster.drop_database(database)
    return COUNT / (max(ends) - min(starts))


def rows():
    if not (binaries := find_binaries()):
        print(f"PostgreSQL is not installed, so its rows are left out. Try: {INSTALL}")
        return
    with (
        Cluster(binaries, durable=True) as cluster,
        running_sink() as url,
        delayed_port(cluster.port, ROUND_TRIP) as far,
    ):

        def ours(port, lanes, concurrency=64, processes=1):
            prepare, work = partial(fill_outbox, lanes=lanes), partial(flush, concurrency)
            return partial(rate, cluster, url, port, prepare, work, processes)

        def peer(port, batch, processes=1):
            work = partial(run_pgqueuer, batch)
            return partial(rate, cluster, url, port, fill_pgqueuer, work, processes)

        peers = {f"pgqueuer, {batch} at once": peer(cluster.port, batch) for batch in (50, 200)}
        yield compare("Drain 50 lanes from PostgreSQL", "/s", 1.2, ours(cluster.port, 50), peers)

        work = "Drain 400 lanes from PostgreSQL 5 ms away"
        peers = {"pgqueuer, 200 at once": peer(far, 200)}
        yield compare(f"{work}, 200 in flight", "/s", 1, ours(far, 400, 200), peers)

        rates = medians(
            {
                "four": ours(far, 400, processes=4),
                "one sender": ours(far, 400),
                "four of pgqueuer": peer(far, 200, processes=4),
            }
        )
        for other, target in (("four of pgqueuer", 1.5), ("one sender", 2)):
            yield Row(f"{work}, four senders", "/s", rates["four"], {other: rates[other]}, target)
