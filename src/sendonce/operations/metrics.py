"""An outbox's metrics, for Prometheus.

A label holds a status, a reason, an outcome or a name from `send={...}`. None holds an origin, an
owner or a lane, so the number of series is bounded by the program's own code.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from sendonce import AsyncOutbox, Hooks, Outbox, RequestReport, StoreError

_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0)
_PAUSE_REASONS = ("offline", "rate_limit", "credentials")


class Metrics(Hooks, Collector):
    """Register it with prometheus-client, and give it to `running(hooks=)` to count attempts.

    Args:
        outbox: Its store is read at each scrape.
    """

    def __init__(self, outbox: Outbox | AsyncOutbox) -> None:
        self._outbox = outbox.sync if isinstance(outbox, AsyncOutbox) else outbox
        # Plain numbers, since the library's own counters take a lock for each request.
        self._attempts: Counter[tuple[str, str]] = Counter()
        self._buckets: dict[str, list[int]] = defaultdict(lambda: [0] * (len(_BOUNDS) + 1))
        self._seconds: dict[str, float] = defaultdict(float)

    def on_round(self, requests: Sequence[RequestReport]) -> None:
        for name, outcomes, seconds in requests:
            to = name or ""
            self._seconds[to] += seconds
            self._buckets[to][bisect_left(_BOUNDS, seconds)] += 1
            for outcome in outcomes:
                self._attempts[to, outcome.label] += 1

    def collect(self) -> Iterator[Metric]:
        try:
            of_store = list(self._of_store())
        except StoreError:  # What cannot be read is left out. A zero would end an alert.
            of_store = []
        yield GaugeMetricFamily("sendonce_store_up", "1 if the store can be read.", bool(of_store))
        yield from of_store
        attempts = CounterMetricFamily(
            "sendonce_attempts",
            "This process's attempts, one for each item.",
            labels=["to", "outcome"],
        )
        for labels, count in sorted(self._attempts.copy().items()):
            attempts.add_metric(labels, count)
        yield attempts
        durations = HistogramMetricFamily(
            "sendonce_attempt_duration_seconds",
            "How long this process's requests took. A batch or a bundle is one.",
            labels=["to"],
        )
        for to, counts in sorted(self._buckets.copy().items()):
            buckets = zip([*map(str, _BOUNDS), "+Inf"], accumulate(list(counts)), strict=True)
            durations.add_metric([to], list(buckets), self._seconds[to])
        yield durations

    def _of_store(self) -> Iterator[Metric]:
        items = GaugeMetricFamily("sendonce_items", "The items in the store.", labels=["status"])
        for status, count in self._outbox.counts().items():
            items.add_metric([status], count)
        yield items
        oldest = self._outbox.oldest_due()
        yield GaugeMetricFamily(
            "sendonce_oldest_due_age_seconds",
            "The age of the oldest item that is waiting or being sent; 0 if none is due.",
            oldest.age if oldest else 0,
        )
        paused = GaugeMetricFamily(
            "sendonce_paused_destinations", "The destinations that are paused.", labels=["reason"]
        )
        reasons = Counter[str](each.reason for each in self._outbox.paused_destinations())
        for reason in _PAUSE_REASONS:
            paused.add_metric([reason], reasons[reason])
        yield paused
