"""The commands and their relay, as whole processes. CPU and writes are read from Linux's /proc."""

import json
import os
import queue
import statistics
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.harness import PAYLOAD, Row, scratch, seconds_for
from sendonce.dm import Client
from sendonce.dm.client.relay import DmRelay
from sendonce.relay.relay import Relay
from sendonce.relay.remotes import Remote
from tests.support.commands import recording_server
from tests.support.servers import dead_url

STARTS = 60
ARRIVALS = 200
WATCHED_SECONDS = 20
LINES = 1_000_000
PROGRAMS = Path(sys.executable).parent


def rows():
    with dead_url() as nowhere:
        yield from whole_process(nowhere)
        yield arrival()
        yield from at_rest(nowhere)
        yield from a_million_lines(nowhere)


@contextmanager
def relay_in_scratch(kind=Relay, url=None):
    with scratch() as folder, closing(kind(folder / "home")) as relay:
        if kind is DmRelay:
            relay.remotes.replace_all([Remote(f"{url}/api/v1", {}, True, "c:ada")])
        try:
            yield relay
        finally:
            relay.stop()


def environment_of(relay):
    """With bytecode cached, as it is for an installed package."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    home = relay.home.path
    return env | {f"{relay.name.upper()}_HOME": home, "PYTHONPYCACHEPREFIX": f"{home}/bytecode"}


def whole_process(url):
    for kind, words, arguments in [
        (Relay, ["send"], [url, "--data", json.dumps(PAYLOAD)]),
        (DmRelay, ["messages", "send"], ["c:bob", "--text", "x" * 200]),
    ]:
        with relay_in_scratch(kind, url) as relay:
            env = environment_of(relay)
            ours = timer([PROGRAMS / kind.name, *words, *arguments], env)
            bare = timer([sys.executable, "-c", "import click, apsw, msgspec"], env)
            # Turn by turn, so that a slow spell is shared.
            pairs = [(ours(), bare()) for _ in range(STARTS)]
            ours_ms, bare_ms = map(statistics.median, zip(*pairs, strict=True))
            assert relay.outbox.counts()["waiting"] >= STARTS
            work = f"`{kind.name} {' '.join(words)}`, whole process"
            yield Row(work, "ms", ours_ms, {"bare imports": bare_ms}, 1.4, lower_is_better=True)


def timer(command, env):
    def run():
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)

    run()  # Writes the bytecode, and starts the relay.
    return lambda: 1000 * seconds_for(run)


def arrival():
    arrivals, delays = queue.SimpleQueue(), []
    with recording_server() as server, relay_in_scratch() as relay:
        server.answer = lambda request: arrivals.put(time.perf_counter()) or (201, {})
        relay.start()
        for number in range(ARRIVALS):
            time.sleep(0.05 + number % 50 / 1000)  # Idle, and out of step with any polling.
            start = time.perf_counter()
            relay.outbox.add(f"POST {server.url}", PAYLOAD)
            relay.start()
            delays.append(arrivals.get(timeout=30) - start)
    work = "`add` to arrival through the relay, median"
    return Row(work, "ms", 1000 * statistics.median(delays), {}, 25, lower_is_better=True)


def at_rest(url):
    def cpu_row(work, percent):
        return Row(work, "% of a core", percent, {}, 0.5, lower_is_better=True)

    with relay_in_scratch() as relay:
        yield cpu_row("An idle relay", watched(relay)[0])
    costs = {}
    for backlog in (1_000, 100_000):
        with relay_in_scratch() as relay:
            relay.outbox.add_many(f"POST {url}", (PAYLOAD for _ in range(backlog)))
            costs[backlog] = watched(relay)
    yield cpu_row("An offline relay, 100,000 queued", costs[100_000][0])
    work, small = "An offline relay's writes, 100,000 queued", {"1,000 queued": costs[1_000][1]}
    yield Row(work, "bytes/s", costs[100_000][1], small, 1.5, lower_is_better=True)
    with relay_in_scratch(DmRelay, url) as relay:
        Client(relay).send("c:bob", "Back at five")
        Client(relay).emergency.write("c:bob", "Water rising")
        yield cpu_row("An offline `dm` relay, both queues in use", watched(relay)[0])


def watched(relay):
    """Percent of a core, and bytes written a second."""
    relay.start()
    process = Path(f"/proc/{relay.leader().pid}")

    def used():
        threads = process.glob("task/*/schedstat")
        nanoseconds = sum(int(thread.read_text().split()[0]) for thread in threads)
        return nanoseconds / 1e7, int((process / "io").read_text().split()[3])

    time.sleep(12)  # By now the probes are at their steady pace.
    before = used()
    time.sleep(WATCHED_SECONDS)
    return [(end - start) / WATCHED_SECONDS for start, end in zip(before, used(), strict=True)]


def a_million_lines(url):
    with relay_in_scratch() as relay:
        lines, listing = Path(relay.home.file("lines")), Path(relay.home.file("listing"))
        with lines.open("w") as file:
            file.writelines(f"{json.dumps(PAYLOAD)}\n" for _ in range(LINES))
        megabytes = peak_of(relay, ["send", url, "--jsonl", lines, "--lane", "till"], listing)
        assert len(json.loads(listing.read_text())["keys"]) == LINES
        yield Row(f"`--jsonl`, {LINES:,} lines", "MB", megabytes, {}, 100, lower_is_better=True)
        megabytes = peak_of(relay, ["list"], listing)
        with listing.open() as file:
            assert sum(1 for _ in file) == LINES
        yield Row(f"`list`, {LINES:,} items", "MB", megabytes, {}, 100, lower_is_better=True)


def peak_of(relay, arguments, output):
    """From /proc, since the figure that `wait4` gives starts at the size of this process."""
    peak = 0
    with output.open("w") as file:
        command = [PROGRAMS / "sendonce", *arguments]
        process = subprocess.Popen(command, env=environment_of(relay), stdout=file)
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
        peak = int(status.split()[0]) if status else peak
        time.sleep(0.02)
    assert process.returncode == 0 and peak
    return peak * 1024 / 1e6
