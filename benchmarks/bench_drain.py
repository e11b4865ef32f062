"""Sending to any HTTP server, one request an item."""

import statistics
import time
from functools import partial
from queue import SimpleQueue

from benchmarks.harness import PAYLOAD, Row, compare, scratch, seconds_for
from benchmarks.peers import Huey, PersistQueue, in_threads, poster
from benchmarks.sink import arrived, running_sink
from sendonce import Http, Outbox
from sendonce.server import Receiver, no_accounts
from tests.support.servers import serving

# The quickest of 1, 2, 4, 8 and 50. More only fight over the queue's lock.
PEER_WORKERS = 2


def drain_rate(http, count, lanes, location=None):
    """Items a second for one flush of a backlog that is spread over `lanes`."""
    payloads = ({**PAYLOAD, "lane": f"till-{n % lanes}", "n": n // lanes} for n in range(count))
    with scratch() as folder, Outbox(location or folder / "outbox.db", http) as outbox:
        outbox.add_many("POST /entries", payloads, lane=lambda payload: payload["lane"])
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


def drain_row(count, work="Drain 50 lanes to any server", **options):
    with running_sink() as url:

        def checked(measure, count):
            rate = measure(count)
            assert arrived(url) == count
            return rate

        peers = {
            name: partial(checked, partial(peer_drain_rate, make, url), count // 4)
            for name, make in {"huey": Huey, "persist-queue": PersistQueue}.items()
        }
        ours = partial(checked, partial(drain_rate, Http(url, **options), lanes=50), count)
        return compare(work, "/s", 3, ours, peers)


def rows():
    yield drain_row(16_000)
    work = "Drain 50 lanes, with a function for `headers`"
    yield drain_row(16_000, work, headers=lambda item: {"Authorization": "Bearer token"})
    yield Row("`add` to arrival, idle sender", "ms", add_to_arrival(), {}, 5, lower_is_better=True)
