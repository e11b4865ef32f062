"""Joining a psycopg connection in fewer round trips, for the few statements of a keyed request.

Statements that can go together are sent as one script. A script cannot have parameters on the
server, so psycopg's client-side cursor writes them into the text. It never prepares a statement.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sendonce.db.base import Row
from sendonce.db.joined import JoinedTransaction, explaining, is_instance


def join_driver(
    driver: object, plain: JoinedTransaction, resolve: Callable[[Any], Any] = lambda result: result
) -> JoinedTransaction:
    """A quicker stand-in for `plain`, if the `driver` connection beneath it is psycopg's."""
    if any(is_instance(driver, "psycopg", name) for name in ("Connection", "AsyncConnection")):
        return PsycopgTransaction(driver, resolve)
    return plain


class PsycopgTransaction(JoinedTransaction):
    """For an async connection, `resolve` turns an awaitable into its result."""

    def __init__(self, connection: Any, resolve: Callable[[Any], Any]) -> None:
        from psycopg import AsyncClientCursor, AsyncConnection, ClientCursor  # An extra.
        from psycopg.rows import tuple_row

        super().__init__("postgresql", "format", self._run_one)
        kind: Any = AsyncClientCursor if isinstance(connection, AsyncConnection) else ClientCursor
        self._cursor = kind(connection, row_factory=tuple_row)
        self._resolve = resolve
        self._follower: list[str] = []
        self._queued: list[str] | None = None

    @contextmanager
    def followed_by(self, *statements: str) -> Iterator[None]:
        self._follower = list(statements)
        try:
            yield
            if self._follower:
                explaining(self._send, self._follower)
        finally:
            self._follower = []

    @contextmanager
    def last_writes(self) -> Iterator[None]:
        queued: list[str] = []
        self._queued = queued
        try:
            yield
        finally:
            self._queued = None
        if queued:
            explaining(self._send, [*queued, "COMMIT"])

    def _run_one(self, sql: str, parameters: tuple[Any, ...]) -> list[Row]:
        statement = self._cursor.mogrify(sql, parameters)
        if self._queued is not None:
            self._queued.append(statement)
            return []
        followers, self._follower = self._follower, []
        return self._send([statement, *followers])

    def _send(self, statements: list[str]) -> list[Row]:
        """Returns the first one's rows."""
        cursor = self._cursor
        self._resolve(cursor.execute(";".join(statements)))
        rows: list[Row] = [] if cursor.rownumber is None else self._resolve(cursor.fetchall())
        return rows
