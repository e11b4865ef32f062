"""Draining an outbox that is kept in PostgreSQL."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from benchmarks.bench_drain import drain_rate
from benchmarks.harness import PAYLOAD, compare
from benchmarks.peers import poster
from benchmarks.sink import arrived, running_sink
from sendonce import Http
from tests.support.postgres import INSTALL, Cluster, find_binaries

COUNT = 16_000
# The quickest of 10, 25, 50, 100, 200 and 400.
PEER_BATCH = 100
PEER_THREADS = 16


async def pgqueuer_rate(database, url, count, batch=PEER_BATCH, threads=PEER_THREADS):
    """It keeps no order."""
    connection = await asyncpg.connect(database)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    bodies = [json.dumps({**PAYLOAD, "n": n}).encode() for n in range(count)]
    await queries.enqueue(["post"] * count, bodies, [0] * count)
    await connection.execute("ANALYZE")
    manager, post = QueueManager(queries), poster(f"{url}/entries")
    with ThreadPoolExecutor(threads) as pool:

        @manager.entrypoint("post")
        async def deliver(job):
            await asyncio.get_running_loop().run_in_executor(pool, post, json.loads(job.payload))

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
