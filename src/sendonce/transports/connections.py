"""A limit on the connections that an HTTP client keeps open, over all the servers it talks to."""

import time
from collections import Counter

# The client closes a connection that has been idle for this long.
IDLE_SECONDS = 90
# The server that has the most may have any number, and all the others this many between them.
MAX_KEPT = 256


class KeptConnections:
    """The client can limit its idle connections for each server, but not in all.

    It holds at most as many to a server as it has had requests in flight there, so those are
    counted. A request past the limit must use a connection that is closed afterwards.
    """

    def __init__(self) -> None:
        self._in_flight: Counter[str] = Counter()
        self._kept: dict[str, int] = {}
        self._last_used: dict[str, float] = {}

    def take(self, host: str) -> bool:
        """Whether a new request to `host` may keep its connection. If so, call `give_back`."""
        wanted = self._in_flight[host] + 1
        if wanted > self._kept.get(host, 0):
            self._forget_closed()
            counts = [*(kept for other, kept in self._kept.items() if other != host), wanted]
            if sum(counts) - max(counts) > MAX_KEPT:
                return False
            self._kept[host] = wanted
        self._in_flight[host] = wanted
        self._last_used[host] = time.monotonic()
        return True

    def give_back(self, host: str) -> None:
        self._in_flight[host] -= 1
        self._last_used[host] = time.monotonic()

    def _forget_closed(self) -> None:
        # The client sweeps its pool only now and then, so allow it as long again.
        closed_by = time.monotonic() - 2 * IDLE_SECONDS
        for host in [host for host, used in self._last_used.items() if used < closed_by]:
            if not self._in_flight[host]:
                del self._kept[host], self._last_used[host], self._in_flight[host]
