"""Whether destinations that are down slow a healthy one."""

import socket
import time
from functools import partial

from benchmarks.harness import PAYLOAD, compare, scratch
from benchmarks.sink import arrived, running_sink
from sendonce.relay.relay import Relay

COUNT = 4000


def healthy_lane(url, dead_port, down):
    """Milliseconds an item of one lane, while the sender also probes `down` other servers."""
    with scratch() as folder:
        relay = Relay(folder)  # Its outbox can send to any server.
        outbox = relay.outbox
        for number in range(down):
            outbox.add(f"http://127.0.{number // 250}.{number % 250 + 1}:{dead_port}/", PAYLOAD)
        assert outbox.flush().waiting == down
        with outbox.running():
            time.sleep(6)  # Until the probes have settled into their rhythm.
            outbox.add_many(f"{url}/entries", [PAYLOAD] * (COUNT - 1), lane="healthy")
            started = time.perf_counter()
            outbox.wait(outbox.add(f"{url}/entries", PAYLOAD, lane="healthy").key)
            took = time.perf_counter() - started
        relay.close()
    assert arrived(url) == COUNT
    return 1000 * took / COUNT


def rows():
    # Bound and not listening: the port is ours, and refuses connections, at every address.
    with running_sink() as url, socket.socket() as bound:
        bound.bind(("", 0))
        measure = partial(healthy_lane, url, bound.getsockname()[1])
        work, calm = "An item of a healthy lane, 5,000 destinations down", partial(measure, 0)
        yield compare(work, "ms", 1.5, partial(measure, 5000), {"with none down": calm}, True)
