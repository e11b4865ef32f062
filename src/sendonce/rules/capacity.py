"""How many requests a sender may have in flight, to each destination and in all."""

from collections import Counter
from collections.abc import Iterable

# Well within the 1,024 descriptors that a process commonly gets, with idle connections on top.
MIN_TOTAL = 256


def total_for(concurrencies: Iterable[int]) -> int:
    """The limit on all requests. It lets the busiest destination use its whole concurrency."""
    return max(MIN_TOTAL, 2 * max(concurrencies) + MIN_TOTAL // 4)


class Capacity:
    """Counts requests against the limits.

    Destinations that hang must not use up the total. So some places are kept for the first request
    of a destination, and it gets another only while it has fewer than are free besides those.
    """

    def __init__(self, total: int, in_flight: Counter[str], overdue: Counter[str]) -> None:
        """`overdue` are attempts that timed out and still occupy a thread."""
        self._in_flight = in_flight.copy()
        self._overdue = overdue
        self.free = total - in_flight.total() - overdue.total()

    def room(self, destination: str, concurrency: int) -> int:
        in_flight = self._in_flight[destination]
        held = in_flight + self._overdue[destination]
        fair_share = (self.free - MIN_TOTAL // 4 - held + 1) // 2
        first = 1 if self.free > 0 and not held else 0
        return max(first, min(concurrency - in_flight, fair_share))

    def copy(self) -> "Capacity":
        total = self.free + self._in_flight.total() + self._overdue.total()
        return Capacity(total, self._in_flight, self._overdue)

    def use(self, destination: str, requests: int) -> None:
        self._in_flight[destination] += requests
        self.free -= requests
