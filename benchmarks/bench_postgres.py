"""Draining an outbox that is kept in PostgreSQL."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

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
# Jobs fetched at once, and threads for our HTTP client, which blocks. The quickest counts.
PEER_SETTINGS = [(50, 4), (200, 4), (200, 16)]


async def pgqueuer_rate(database, url, count, batch, threads):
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

        def peer(*settings):
            return on_new_database(lambda at: uvloop.run(pgqueuer_rate(at, url, COUNT, *settings)))

        peers = {
            f"pgqueuer, batches of {batch}, {threads} threads": partial(peer, batch, threads)
            for batch, threads in PEER_SETTINGS
        }
        yield compare("Drain 50 lanes from PostgreSQL", "/s", 1, ours, peers)
