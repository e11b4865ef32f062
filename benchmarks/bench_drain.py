"""Sending to any HTTP server, one request an item."""

import statistics
import time
from functools import partial
from queue import SimpleQueue

import uvloop
from pyreqwest.client import ClientBuilder, SyncClientBuilder

from benchmarks.harness import PAYLOAD, Row, medians, scratch, seconds_for
from benchmarks.peers import Huey, PersistQueue, in_threads, poster
from benchmarks.sink import arrived, running_sink
from sendonce import AsyncOutbox, Http, Outbox
from sendonce.server import Receiver, no_accounts
from tests.support.servers import serving

# The quickest of 1, 2, 4, 8 and 50. More only fight over the queue's lock.
PEER_WORKERS = 2


def fill(outbox, count, lanes):
    payloads = ({**PAYLOAD, "lane": f"till-{n % lanes}", "n": n // lanes} for n in range(count))
    outbox.add_many("POST /entries", payloads, lane=lambda payload: payload["lane"])


def drain_rate(send, count, lanes):
    """Items a second for one flush of a backlog that is spread over `lanes`."""
    with scratch() as folder, Outbox(folder / "outbox.db", send) as outbox:
        fill(outbox, count, lanes)
        took = seconds_for(outbox.flush)
        assert outbox.counts()["sent"] == count
    return count / took


def peer_drain_rate(make, url, count, workers=PEER_WORKERS):
    with scratch() as folder:
        queue, post = make(folder), poster(f"{url}/entries")
        for number in range(count):
            queue.add({**PAYLOAD, "n": number})
        return count / seconds_for(lambda: in_threads(workers, lambda: queue.work(post)))


def add_to_arrival():
    arrivals = SimpleQueue()
    routes = {"POST /entries": lambda tx, request: arrivals.put(time.perf_counter())}
    delays = []
    with (
        scratch() as folder,
        serving(Receiver(folder / "server.db", routes, owner=no_accounts)) as url,
        Outbox(folder / "outbox.db", Http(url, sendonce_server=True)) as outbox,
        outbox.running(),
    ):
        for _ in range(100):
            time.sleep(0.013)  # The sender goes idle.
            start = time.perf_counter()
            outbox.add("POST /entries", PAYLOAD, lane="till")
            delays.append(arrivals.get() - start)
    return statistics.median(delays) * 1000


def plain_send(url):
    client = SyncClientBuilder().build()

    def send(attempt):
        request = client.post(f"{url}/entries").headers(headers_of(attempt))
        return "sent" if request.body_bytes(attempt.body).build().send().status == 201 else "retry"

    return send


def async_send(url):
    client = ClientBuilder().build()

    async def send(attempt):
        request = client.post(f"{url}/entries").headers(headers_of(attempt))
        response = await request.body_bytes(attempt.body).build().send()
        return "sent" if response.status == 201 else "retry"

    return send


def headers_of(attempt):
    return {"content-type": "application/json", "idempotency-key": attempt.key}


def token(attempt):
    return {"Authorization": "Bearer token"}


async def async_token(attempt):
    return token(attempt)


def async_drain_rate(make_send, url, count):
    async def drain(path):
        async with AsyncOutbox(path, make_send(url)) as outbox:
            fill(outbox.sync, count, 50)
            started = time.perf_counter()
            assert (await outbox.flush()).sent == count
            return count / (time.perf_counter() - started)

    with scratch() as folder:
        return uvloop.run(drain(folder / "outbox.db"))


def through(make_send):
    return lambda url, count: drain_rate(make_send(url), count, 50)


DRAINS = {
    "to any server": (4, through(Http)),
    "with a plain function for `headers`": (3.5, through(partial(Http, headers=token))),
    "with an async function for `headers`": (3.5, through(partial(Http, headers=async_token))),
    "through an async `send`": (4, through(async_send)),
    "through an async `send`, from an `AsyncOutbox`": (4, partial(async_drain_rate, async_send)),
    "through a plain `send`": (2.5, through(plain_send)),
}


def drain_rows(count, names=DRAINS):
    with running_sink() as url:

        def checked(measure, count):
            rate = measure(url, count)
            assert arrived(url) == count
            return rate

        peers = {
            name: partial(checked, partial(peer_drain_rate, make), count // 4)
            for name, make in {"huey": Huey, "persist-queue": PersistQueue}.items()
        }
        rates = medians({name: partial(checked, DRAINS[name][1], count) for name in names} | peers)
    others = {name: rates[name] for name in peers}
    return [Row(f"Drain 50 lanes {it}", "/s", rates[it], others, DRAINS[it][0]) for it in names]


def rows():
    yield from drain_rows(16_000)
    yield Row("`add` to arrival, idle sender", "ms", add_to_arrival(), {}, 5, lower_is_better=True)
