"""Measuring side by side. Each benchmark module has `rows()`, which yields `Row`s."""

import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

RUNS = int(os.environ.get("RUNS", "3"))

# About 250 bytes as JSON.
PAYLOAD = {
    "till": 3,
    "items": [
        {"sku": "A-1234", "count": 2, "price": 1250},
        {"sku": "B-99", "count": 1, "price": 300},
    ],
    "note": "x" * 130,
}


@dataclass
class Row:
    """`ours` against the best of `others`; with no others, against `target` itself."""

    work: str
    unit: str
    ours: float
    others: dict[str, float]
    target: float
    lower_is_better: bool = False

    @property
    def figure(self):
        if not self.others:
            return self.ours
        return self.ours / (min if self.lower_is_better else max)(self.others.values())

    @property
    def is_met(self):
        return self.figure <= self.target if self.lower_is_better else self.figure >= self.target


def medians(contenders):
    """Call each function in turn, several times over, so that a slow spell is shared."""
    results = {name: [] for name in contenders}
    for _ in range(RUNS):
        for name, measure in contenders.items():
            results[name].append(measure())
    return {name: statistics.median(figures) for name, figures in results.items()}


def compare(work, unit, target, ours, others, lower_is_better=False):
    figures = medians({"sendonce": ours, **others})
    return Row(work, unit, figures.pop("sendonce"), figures, target, lower_is_better)


def seconds_for(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextmanager
def scratch():
    """A folder on the project's own disk, as the system's may be in memory and never sync."""
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=Path(__file__).parent) as folder:
        yield Path(folder)
