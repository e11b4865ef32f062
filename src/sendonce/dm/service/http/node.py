"""What the requests of one process share."""

from collections.abc import Callable
from typing import TypeVar

from sendonce.db import Database, Transaction
from sendonce.dm.service.http.rate_limiter import RateLimiter
from sendonce.dm.service.http.watcher import Watcher
from sendonce.dm.service.push.notifier import Notifier
from sendonce.dm.service.records import schema

T = TypeVar("T")


class Node:
    def __init__(self, database: Database, private_push: bool = False) -> None:
        """Makes the tables, if they are missing. `private_push` is `Notifier`'s `allow_private`."""
        schema.prepare(database)
        self.database = database
        self.watcher = Watcher(database)
        self.notifier = Notifier(database, private_push)
        # A returning device's backlog passes at once; a runaway program is slowed.
        self.writes = RateLimiter(20_000, 60, "writes from this account")
        self.emergencies = RateLimiter(1000, 60, "emergency messages from this account")
        self.guesses_by_client = RateLimiter(10, 60, "failed attempts from your network address")
        self.guesses_by_account = RateLimiter(50, 15 * 60, "wrong passwords for this account")

    async def write(self, work: Callable[[Transaction], T]) -> T:
        result = await self.database.transact_async(work)
        self.watcher.notify()
        return result
