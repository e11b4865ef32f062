"""Draining an outbox that is kept in PostgreSQL."""

import json
import time
from functools import partial

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode
from pyreqwest.client import ClientBuilder

from benchmarks.bench_drain import drain_rate
from benchmarks.harness import PAYLOAD, compare
from benchmarks.sink import arrived, running_sink
from sendonce import Http
from tests.support.postgres import INSTALL, Cluster, find_binaries

COUNT = 16_000
PEER_BATCHES = (50, 200)  # Jobs fetched at once. The quickest counts.


async def pgqueuer_rate(database, url, count, batch):
    """It keeps no order. Being async, it gets our HTTP library's async client."""
    connection = await asyncpg.connect(database)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    bodies = [json.dumps({**PAYLOAD, "n": n}).encode() for n in range(count)]
    await queries.enqueue(["post"] * count, bodies, [0] * count)
    await connection.execute("ANALYZE")
    manager = QueueManager(queries)
    async with ClientBuilder().max_connections(64).build() as client:

        @manager.entrypoint("post")
        async def deliver(job):
            headers = {"content-type": "application/json", "idempotency-key": str(job.id)}
            request = client.post(f"{url}/entries").headers(headers).body_bytes(job.payload)
            assert (await request.build().send()).status == 201

        started = time.perf_counter()
        await manager.run(batch_size=batch, mode=QueueExecutionMode.drain)
        took = time.perf_counter() - started
    await connection.close()
    return count / took


def rows():
    if not (binaries := find_binaries()):
        print(f"PostgreSQL is not installed, so its rows are left out. Try: {INSTALL}")
        return
    with Cluster(binaries, durable=True) as cluster, running_sink() as url:

        def on_new_database(measure):
            database = cluster.new_database()
            rate = measure(database)
            assert arrived(url) == COUNT
            cluster.drop_database(database)
            return rate

        def ours():
            return on_new_database(lambda database: drain_rate(Http(url), COUNT, 50, database))

        def peer(batch):
            return on_new_database(lambda at: uvloop.run(pgqueuer_rate(at, url, COUNT, batch)))

        peers = {f"pgqueuer, {batch} at once": partial(peer, batch) for batch in PEER_BATCHES}
        yield compare("Drain 50 lanes from PostgreSQL", "/s", 1, ours, peers)
