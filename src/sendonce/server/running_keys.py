"""The keys at work in this process. A copy of a request waits here, and holds no connection."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sendonce.server import idempotent, problems
from sendonce.server.idempotent import Ticket
from sendonce.server.messages import RefusalError

_POLL_SECONDS = 0.01


class RunningKeys:
    """Entering raises `RefusalError` if the other copy takes too long."""

    def __init__(self) -> None:
        self._running: set[tuple[str, str]] = set()
        self._entering = threading.Lock()

    @contextmanager
    def alone(self, ticket: Ticket) -> Iterator[None]:
        since = time.monotonic()
        while not self._try_to_enter(ticket, since):
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            self.leave(ticket)

    async def enter(self, ticket: Ticket) -> None:
        since = time.monotonic()
        while not self._try_to_enter(ticket, since):
            await asyncio.sleep(_POLL_SECONDS)

    def leave(self, ticket: Ticket) -> None:
        self._running.remove((ticket.owner, ticket.key))

    def _try_to_enter(self, ticket: Ticket, since: float) -> bool:
        with self._entering:
            if (ticket.owner, ticket.key) not in self._running:
                self._running.add((ticket.owner, ticket.key))
                return True
        if time.monotonic() - since > idempotent.IN_PROGRESS_WAIT_SECONDS:
            raise RefusalError(problems.in_progress())
        return False
