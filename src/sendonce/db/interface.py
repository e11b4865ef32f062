"""What every engine offers. SQL is written once, with `?` for each parameter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeVar

from sendonce.db import dialect
from sendonce.errors import StoreError

if TYPE_CHECKING:
    from sendonce.db.gatherer import Gatherer

T = TypeVar("T")
Row = tuple[Any, ...]


class CommitUnknownError(StoreError):
    """The connection broke during a commit, and the database could not say how it ended."""


class Failure(NamedTuple):
    """Stands in a list of results for a function that raised."""

    error: Exception


def unwrap(result: T | Failure) -> T:
    if isinstance(result, Failure):
        raise result.error
    return result


class Transaction(ABC):
    """Valid only inside the function that it was passed to."""

    database: "Database | None" = None  # None if another library opened it.
    engine: str = "sqlite"

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Run a statement, and return its rows."""

    @abstractmethod
    def execute_many(self, sql: str, parameters: Iterable[Sequence[Any]]) -> list[Row]:
        """Run a statement once for each set of parameters, and return all the rows in order."""

    @abstractmethod
    def lock(self, name: str, wait: float | None = None) -> bool:
        """Hold `name` until the transaction ends. False if `wait` seconds were not enough."""

    @abstractmethod
    def savepoint(self) -> AbstractContextManager[None]:
        """A block that is undone if it raises."""

    @abstractmethod
    def on_commit(self, callback: Callable[[], object]) -> None:
        """Call this once the writes made so far are durable, and never if they are undone."""

    def has_table(self, name: str) -> bool:
        return bool(self.execute(dialect.HAS_TABLE[self.engine], (name,)))

    def now(self) -> float:
        """The database's clock, in seconds since the epoch."""
        return float(self.execute(dialect.NOW[self.engine])[0][0])


class Database(ABC):
    """Safe to share among threads, and across a fork."""

    engine: Literal["sqlite", "postgresql"]
    name: str  # For messages: the path, or the URL without its password.

    def transact(self, fn: Callable[[Transaction], T]) -> T:
        """Run `fn` in a transaction, and return its result once that is durable.

        If `fn` raises, its writes are undone. It may run again after a failed commit,
        so it should act through the transaction alone.
        """
        return unwrap(self.transact_each([fn])[0])

    @abstractmethod
    def transact_each(self, fns: Sequence[Callable[[Transaction], T]]) -> list[T | Failure]:
        """Run the functions in order and share one commit. Each succeeds or fails by itself."""

    async def transact_async(self, fn: Callable[[Transaction], T]) -> T:
        """`transact`, off the event loop."""
        result: T = await self._gatherer.call(partial(copy_context().run, fn))
        return result

    @abstractmethod
    def read(self, fn: Callable[[Transaction], T]) -> T:
        """Run `fn` on one snapshot of what is committed, without waiting for writers."""

    @abstractmethod
    def enclosing_transaction(self) -> Transaction | None:
        """The transaction on this database that the calling code runs in, if there is one."""

    @abstractmethod
    def revision(self) -> int:
        """A number that changes after a commit from any process. Cheap enough to poll."""

    @abstractmethod
    def shrink(self) -> None:
        """Give the room of deleted rows back to the system."""

    @abstractmethod
    def close(self) -> None:
        """Close the connections. A later call opens them again."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _gatherer(self) -> "Gatherer":
        from sendonce.db.gatherer import Gatherer  # Loads asyncio.

        return Gatherer(self.transact_each)
