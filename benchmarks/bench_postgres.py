"""Draining an outbox that is kept in PostgreSQL."""

import json
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from benchmarks.bench_drain import drain_rate
from benchmarks.harness import PAYLOAD, compare
from benchmarks.sink import arrived, running_sink
from sendonce import Http
from sendonce.outbox.keys import new_key
from tests.support.postgres import INSTALL, Cluster, find_binaries

COUNT = 16_000
# The quickest of 10, 25, 50, 100, 200 and 400.
PEER_BATCH = 100


async def pgqueuer_rate(database, url, count, batch=PEER_BATCH):
    """It keeps no order. It is async, so it gets the async side of our HTTP library."""
    from pyreqwest.client import ClientBuilder

    connection = await asyncpg.connect(database)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    bodies = [json.dumps({**PAYLOAD, "n": n}).encode() for n in range(count)]
    await queries.enqueue(["post"] * count, bodies, [0] * count)
    await connection.execute("ANALYZE")
    manager = QueueManager(queries)
    async with ClientBuilder().no_proxy().build() as client:

        @manager.entrypoint("post")
        async def post(job):
            headers = {"content-type": "application/json", "idempotency-key": new_key()}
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

        def peer():
            return on_new_database(lambda database: uvloop.run(pgqueuer_rate(database, url, COUNT)))

        yield compare("Drain 50 lanes from PostgreSQL", "/s", 1, ours, {"pgqueuer": peer})
