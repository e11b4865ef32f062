"""An outbox's history as the shapes of two charts. Each slot of time is one unit wide."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sendonce import Minute

HEIGHT = 100
# By name: how many slots it has, and the minutes of each.
RANGES = {"hour": (60, 1), "day": (96, 15)}


class Slot(NamedTuple):
    start: datetime
    minutes: list[Minute]  # Those that were recorded.

    @property
    def sent(self) -> int:
        return sum(each.sent for each in self.minutes)

    @property
    def backlog(self) -> int:
        return max((each.backlog for each in self.minutes), default=0)


class Chart:
    def __init__(self, history: Sequence[Minute], name: str) -> None:
        count, self.step = RANGES[name]
        now = datetime.now(UTC).replace(second=0, microsecond=0)
        # The store's clock may be ahead of ours.
        last = max(now, history[-1].start) if history else now
        first = last - timedelta(minutes=count * self.step - 1)
        width = timedelta(minutes=self.step)
        self.name = name
        self.slots = [Slot(first + number * width, []) for number in range(count)]
        shown = [each for each in history if each.start >= first]
        for minute in shown:
            self.slots[(minute.start - first) // width].minutes.append(minute)
        self.sent = sum(each.sent for each in shown)
        self.peak = max((each.backlog for each in shown), default=0)
        self.has_data = bool(shown)
        # The present minute may be only seconds old, so it is not missed yet.
        self.missing = count * self.step - 1 - sum(each.start < last for each in shown)
        self.backlog_top = _round_up(self.peak)
        self.sent_top = _round_up(max(each.sent for each in self.slots))

    def runs(self, *, known: bool) -> list[range]:
        """The stretches of slots that have data, or else of those that have none."""
        runs: list[range] = []
        for number, slot in enumerate(self.slots):
            if bool(slot.minutes) == known:
                start = runs.pop().start if runs and runs[-1].stop == number else number
                runs.append(range(start, number + 1))
        return runs

    def backlog_line(self, run: range) -> str:
        """The points of a line through the middle of each slot, from edge to edge of the run."""
        heights = [HEIGHT * (1 - self.slots[each].backlog / self.backlog_top) for each in run]
        middles = [(each + 0.5, y) for each, y in zip(run, heights, strict=True)]
        points = [(run.start, heights[0]), *middles, (run.stop, heights[-1])]
        return " ".join(f"{x:g},{y:.1f}" for x, y in points)

    def bar_height(self, slot: Slot) -> float:
        """One item must show, however many another slot has."""
        return max(1.5, round(HEIGHT * slot.sent / self.sent_top, 1))


def _round_up(most: int) -> int:
    """A round number for the top of an axis, whose half is whole too."""
    if most <= 10:
        return max(2, most + most % 2)
    unit: int = 10 ** (len(str(most)) - 2)
    return next(
        unit * each for each in (10, 12, 16, 20, 30, 40, 50, 60, 80, 100) if unit * each >= most
    )
