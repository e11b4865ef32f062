"""Limits on rate, counted in each process.

Litestar's limiter rewrites a list of every recent request on each one, which a limit of thousands
cannot afford, and it runs before the account is known.
"""

import math
from collections import Counter
from time import monotonic

from sendonce.dm.service.problems import ProblemError


class RateLimiter:
    """So many uses for each name in each window of time."""

    def __init__(self, uses: int, seconds: float, what: str) -> None:
        self.uses = uses
        self._seconds = seconds
        self._what = what
        self._used: Counter[str] = Counter()
        self._ends_at = 0.0

    def spend(self, name: str) -> None:
        now = monotonic()
        if now >= self._ends_at:
            self._used, self._ends_at = Counter(), now + self._seconds
        if self._used[name] >= self.uses:
            wait = math.ceil(self._ends_at - now)
            detail = f"Too many {self._what}. Try again in {wait} seconds."
            raise ProblemError(429, "rate_limited", detail, retry_after=wait)
        self._used[name] += 1

    def refund(self, name: str) -> None:
        self._used[name] = max(self._used[name] - 1, 0)
