"""Small readings in bundles, beside the same readings as single requests."""

from benchmarks.harness import compare, scratch, seconds_for
from benchmarks.sink import arrived, running_sink
from sendonce import Destination, Http, Outbox

READING = {"sensor": "t-17", "celsius": 21.5, "at": 1_800_000}


def rate(url, count, lanes, bundle=None):
    send = Destination(Http(url), bundle=bundle)
    with scratch() as folder, Outbox(folder / "outbox.db", send) as outbox:
        for lane in range(lanes):
            outbox.add_many("POST /readings", [READING] * (count // lanes), lane=f"sensor-{lane}")
        took = seconds_for(outbox.flush)
        assert outbox.counts()["sent"] == count and arrived(url) == count // (bundle or 1)
    return count / took


def rows():
    with running_sink() as url:
        for name, lanes, singles in (("one lane", 1, 2000), ("50 lanes", 50, 10_000)):
            yield compare(
                f"Readings of {name} in bundles of 500",
                "/s",
                10,
                lambda lanes=lanes: rate(url, 50_000, lanes, bundle=500),
                {"as single requests": lambda lanes=lanes, n=singles: rate(url, n, lanes)},
            )
