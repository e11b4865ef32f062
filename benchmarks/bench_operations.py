"""Whether the dashboard and a scrape cost the same on a huge outbox, and what metrics cost a drain.

`ITEMS=100000 make bench ONLY=operations` is a quicker try.
"""

import logging
import os
import statistics
import threading
import time
from collections import defaultdict

import psycopg
from prometheus_client import CollectorRegistry, generate_latest
from starlette.testclient import TestClient

from benchmarks.bench_drain import fill
from benchmarks.harness import PAYLOAD, RUNS, Row, scratch, seconds_for
from benchmarks.sink import running_sink
from sendonce import Http, Outbox
from sendonce.operations.dashboard import Dashboard
from sendonce.operations.metrics import Metrics
from tests.support.postgres import Cluster, find_binaries

ITEMS = int(os.environ.get("ITEMS", "1000000"))
DRAINED = 10_000


def troubled(location, count):
    """A tenth are stuck and three tenths sent, but enough of each to fill a page."""
    outcomes = {"hooks": "refused", "email": "sent"}
    outbox = Outbox(location, dict.fromkeys(outcomes, lambda attempt: outcomes[attempt.to]))

    def add(number, **options):
        outbox.add_many("POST /sales", ({**PAYLOAD, "n": n} for n in range(number)), **options)

    stuck, sent = max(300, count // 10), 3 * count // 10
    add(stuck - 1, to="hooks")
    add(sent, to="email", lane=lambda each: f"done-{each['n'] % 50}")
    add(1, to="hooks", owner="ann", lane="blocked")
    outbox.flush(all_owners=True)
    add(count - stuck - sent, to="hooks", owner="ann", lane="blocked")
    with outbox.running(all_owners=True, history=True):
        while not outbox.history():
            time.sleep(0.01)
    return outbox


def views_of(outbox):
    client = TestClient(Dashboard(outbox, authorize=lambda request: True))
    registry = CollectorRegistry()
    registry.register(Metrics(outbox))
    addresses = {
        "the overview": "/",
        "the overview of a day": "/?range=day",
        "all items": "/items",
        **{f"{each} items": f"/items?status={each}" for each in ("waiting", "stuck", "sent")},
        "a lane": "/items?status=waiting&lane=blocked&owner=ann",
        "a destination's items": "/items?status=stuck&to=hooks",
        "a destination without items": "/items?to=absent",
        "one item": f"/item?key={next(outbox.items('stuck')).key}",
        "asking before an action on all": "/confirm?action=retry&status=stuck",
    }
    views = {
        name: lambda it=it: client.get(it).raise_for_status() for name, it in addresses.items()
    }
    return views | {"a scrape": lambda: generate_latest(registry)}


def slowest_view(engine, new_location):
    times = defaultdict(list)
    locations = {size: new_location(size) for size in (1000, ITEMS)}
    outboxes = {size: troubled(location, size) for size, location in locations.items()}
    for url in locations.values() if engine == "PostgreSQL" else ():
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM")  # Autovacuum does so within a minute of such a drain.
    views = {size: views_of(outbox) for size, outbox in outboxes.items()}
    for _ in range(5 * RUNS):
        for name in views[ITEMS]:
            for size in views:
                times[name, size].append(seconds_for(views[size][name]))
    ms = {which: statistics.median(each) * 1000 for which, each in times.items()}
    worst = max(views[ITEMS], key=lambda name: ms[name, ITEMS] / ms[name, 1000])
    work = f"{ITEMS:,} items on {engine}: the page or scrape that slows most ({worst})"
    small = {"with 1,000 items": ms[worst, 1000]}
    return Row(work, "ms", ms[worst, ITEMS], small, 1.5, lower_is_better=True)


def drain_seconds(url, with_metrics):
    """With them, it keeps history too, and is scraped every second."""
    with scratch() as folder, Outbox(folder / "outbox.db", Http(url)) as outbox:
        fill(outbox, DRAINED, 50)
        metrics, registry, done = Metrics(outbox), CollectorRegistry(), threading.Event()
        registry.register(metrics)

        def scrape():
            while with_metrics and not done.wait(1):
                generate_latest(registry)

        scraper = threading.Thread(target=scrape)
        scraper.start()
        start = time.perf_counter()
        with outbox.running(history=with_metrics, hooks=[metrics] * with_metrics):
            while outbox.counts()["sent"] < DRAINED:
                time.sleep(0.02)
            took = time.perf_counter() - start
        done.set()
        scraper.join()
        return took


def cost_of_metrics():
    times = defaultdict(list)
    with running_sink() as url:
        for turn in range(2 * RUNS):
            for with_metrics in (True, False) if turn % 2 else (False, True):
                times[with_metrics].append(drain_seconds(url, with_metrics))
    without = {"without": statistics.median(times[False])}
    work = f"A drain of {DRAINED:,} items with metrics and history"
    return Row(work, "s", statistics.median(times[True]), without, 1.05, lower_is_better=True)


def rows():
    logging.getLogger("sendonce").setLevel(logging.ERROR)
    yield cost_of_metrics()
    with scratch() as folder:
        yield slowest_view("SQLite", lambda size: folder / f"{size}.db")
    with Cluster(find_binaries()) as cluster:
        yield slowest_view("PostgreSQL", lambda size: cluster.new_database())
