"""Working inside a transaction that belongs to psycopg, SQLAlchemy or Django."""

import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sendonce.db import dialect
from sendonce.db.base import LockTimeoutError, Row, Transaction
from sendonce.errors import MisuseError, StoreError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
Run = Callable[[str, tuple[Any, ...]], list[Row]]

# Set by `to_thread_joining`, so that the thread can use an async connection.
_callers_loop: "ContextVar[asyncio.AbstractEventLoop]" = ContextVar("_callers_loop")


class JoinedTransaction(Transaction):
    """Its owner begins and ends it."""

    def __init__(self, engine: str, paramstyle: str, run: Run) -> None:
        if engine not in ("sqlite", "postgresql"):
            raise MisuseError(f"sendonce works on PostgreSQL and SQLite, not on {engine}.")
        self.engine = engine
        self._paramstyle = paramstyle
        self._run = run

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return explaining(self._run, dialect.in_style(sql, self._paramstyle), tuple(parameters))

    def lock(self, name: str, wait: float | None = None) -> bool:
        """On SQLite it must come before any read, and waits for the connection's own timeout."""
        if self.engine == "postgresql":
            return dialect.advisory_lock(self.execute, name, wait)
        # Too late for BEGIN IMMEDIATE, perhaps. A write that matches nothing takes the same lock.
        self.execute("DELETE FROM sendonce_keys WHERE 0")
        return True

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.execute("SAVEPOINT sendonce_joined")
        try:
            yield
        except BaseException:
            with suppress(StoreError):  # The connection is lost, and the writes with it.
                self.execute("ROLLBACK TO SAVEPOINT sendonce_joined")
                self.execute("RELEASE SAVEPOINT sendonce_joined")
            raise
        self.execute("RELEASE SAVEPOINT sendonce_joined")

    @contextmanager
    def followed_by(self, *statements: str) -> Iterator[None]:
        """Run `statements` after a block of at most one, perhaps in the same round trip."""
        yield
        for sql in statements:
            self.execute(sql)

    @contextmanager
    def last_writes(self) -> Iterator[None]:
        """The owner will commit if this block writes, so a COMMIT may go along with the writes."""
        yield

    def on_commit(self, callback: Callable[[], object]) -> None:
        raise MisuseError("Only the owner of a transaction can tell when it commits.")


def explaining(fn: Callable[..., T], *args: object) -> T:
    """Call `fn`, and raise a fault of the database as a `StoreError`."""
    try:
        return fn(*args)
    except Exception as error:
        if is_storage_fault(error):
            raise explain(error) from None
        raise


def is_storage_fault(error: BaseException) -> bool:
    """Every driver, and each layer over one, has its own classes with these standard names."""
    names = {kind.__name__ for kind in type(error).__mro__}
    is_lost = getattr(error, "connection_invalidated", False)
    return (
        is_lost
        or _is_lock_timeout(error)
        or not names.isdisjoint(("OperationalError", "InterfaceError"))
    )


def explain(error: BaseException) -> StoreError:
    # SQLAlchemy's own message lists the parameters.
    cause = str(getattr(error, "orig", error)).partition("\n")[0]
    kind = LockTimeoutError if _is_lock_timeout(error) else StoreError
    return kind(f"Cannot use the database: {cause or type(error).__name__}.")


def _is_lock_timeout(error: BaseException) -> bool:
    """SQLAlchemy and Django raise their own error from the driver's."""
    return any(getattr(each, "sqlstate", None) == "55P03" for each in (error, error.__cause__))


def join(caller: Any) -> Transaction:
    """`caller` is a session or connection in a transaction, or a transaction of ours."""
    if isinstance(caller, Transaction):
        return caller
    if is_instance(caller, "sqlalchemy.orm", "scoped_session") or is_instance(
        caller, "sqlalchemy.ext.asyncio", "async_scoped_session"
    ):
        caller = caller()
    if is_instance(caller, "sqlalchemy.orm", "Session"):
        caller = caller.connection()
    elif is_instance(caller, "sqlalchemy.ext.asyncio", "AsyncSession"):
        caller = _await(caller.connection)

    if is_instance(caller, "sqlalchemy", "Connection"):
        run: Run = partial(_run_sqlalchemy, caller)
        return JoinedTransaction(caller.dialect.name, caller.dialect.paramstyle, run)
    if is_instance(caller, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        run = partial(_await, caller.run_sync, _run_sqlalchemy)
        return JoinedTransaction(caller.dialect.name, caller.dialect.paramstyle, run)
    if is_instance(caller, "psycopg", "Connection") or is_instance(
        caller, "psycopg", "AsyncConnection"
    ):
        _require(not caller.autocommit or caller.info.transaction_status.name != "IDLE")
        is_async = is_instance(caller, "psycopg", "AsyncConnection")
        run = partial(_await, _run_async, caller) if is_async else partial(_run_psycopg, caller)
        return JoinedTransaction("postgresql", "numeric_dollar", run)
    if hasattr(caller, "in_atomic_block"):  # Django's `connection` is a proxy.
        _require(caller.in_atomic_block or not caller.get_autocommit())
        return JoinedTransaction(caller.vendor, "format", partial(_run_django, caller))
    raise MisuseError(
        "Expected a sendonce.db transaction, a psycopg connection, an SQLAlchemy session or "
        f"connection, or django.db.connection; got {type(caller).__name__}."
    )


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing anything: a library that is not loaded has no objects."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _require(is_in_transaction: bool) -> None:
    if not is_in_transaction:
        raise MisuseError(
            "That connection commits each statement by itself. Start a transaction first."
        )


def run_dbapi(connection: Any, sql: str, parameters: tuple[Any, ...]) -> list[Row]:
    cursor = connection.cursor()
    try:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.description else []
    finally:
        cursor.close()


@contextmanager
def _unprepared(driver: Any) -> Iterator[None]:
    """psycopg prepares what it sees often, and the caller's connection may lead to a pooler."""
    if (threshold := getattr(driver, "prepare_threshold", None)) is None:
        yield
        return
    driver.prepare_threshold = None
    try:
        yield
    finally:
        driver.prepare_threshold = threshold


def _run_django(connection: Any, sql: str, parameters: tuple[Any, ...]) -> list[Row]:
    with _unprepared(connection.connection):
        return run_dbapi(connection, sql, parameters)


def _run_sqlalchemy(connection: Any, sql: str, parameters: tuple[Any, ...]) -> list[Row]:
    with _unprepared(connection.connection.driver_connection):
        result = connection.exec_driver_sql(sql, parameters)
    return list(map(tuple, result)) if result.returns_rows else []


def _run_psycopg(connection: Any, sql: str, parameters: tuple[Any, ...]) -> list[Row]:
    from psycopg import RawCursor, rows

    with RawCursor(connection, row_factory=rows.tuple_row) as cursor:
        cursor.execute(sql, parameters, prepare=False)
        return cursor.fetchall() if cursor.description else []


async def _run_async(connection: Any, sql: str, parameters: tuple[Any, ...]) -> list[Row]:
    from psycopg import AsyncRawCursor, rows

    async with AsyncRawCursor(connection, row_factory=rows.tuple_row) as cursor:
        await cursor.execute(sql, parameters, prepare=False)
        return await cursor.fetchall() if cursor.description else []


def _await(fn: Callable[..., Coroutine[Any, Any, Any]], *args: object) -> Any:
    import asyncio  # Slow to import.

    loop = _callers_loop.get(None)
    if loop is None:
        raise MisuseError(
            "That session or connection is async. Use an AsyncOutbox, or its run_sync method."
        )
    return asyncio.run_coroutine_threadsafe(fn(*args), loop).result()


async def to_thread_joining(fn: Callable[[], T]) -> T:
    """`asyncio.to_thread`, for a function that may join one of this loop's connections."""
    import asyncio

    loop = asyncio.get_running_loop()

    def call() -> T:
        _callers_loop.set(loop)  # In the thread's own copy of the context.
        return fn()

    return await asyncio.to_thread(call)
