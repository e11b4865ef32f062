"""The browser outbox: what it weighs, and whether a backlog slows it down."""

from functools import partial

from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

import sendonce.js
from benchmarks.harness import PAYLOAD, Row, medians, scratch
from tests.js.sizes import outbox_size
from tests.support.browser import chromium
from tests.support.servers import serving

# A function stands in for the server, whose time would hide any growth in the outbox's own.
QUEUE_AND_DRAIN = """async ([count, payload]) => {
    const { IndexedDbStore, Outbox } = await import("/index.js");
    const lanes = [...Array(10)].map(() => []);
    const send = ({ lane, payload }) => lanes[lane].push(payload.n) && "sent";
    const outbox = new Outbox(new IndexedDbStore("bench"), { send });
    const start = performance.now();
    for (let n = 0; n < count; n++) await outbox.add("x", { n, ...payload }, { lane: `${n % 10}` });
    await outbox.flush();
    return [(performance.now() - start) / 1000, lanes];
}"""


def queue_and_drain(url, count):
    with scratch() as profile, chromium(profile) as context:
        page = context.new_page()
        page.goto(f"{url}/index.js")
        seconds, lanes = page.evaluate(QUEUE_AND_DRAIN, [count, PAYLOAD])
    assert lanes == [list(range(lane, count, 10)) for lane in range(10)]
    return seconds


def rows():
    work = "The browser outbox, minified and gzipped"
    yield Row(work, "KB", outbox_size() / 1000, {}, 14, lower_is_better=True)

    site = Starlette(routes=[Mount("/", StaticFiles(directory=sendonce.js.folder()))])
    with serving(site) as url:
        took = medians({count: partial(queue_and_drain, url, count) for count in (10_000, 1000)})
    work = "Queue and drain 10,000 items in IndexedDB"
    yield Row(work, "s", took[10_000], {"1,000 items": took[1000]}, 12, lower_is_better=True)
