"""Joining a psycopg connection in fewer round trips, for the few statements of a keyed request.

Statements can share a round trip only as one script, which takes no parameters.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from psycopg import generators
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus, TransactionStatus

from sendonce.db.interface import Row
from sendonce.db.joined import JoinedTransaction, explaining
from sendonce.db.postgres_connection import error_in


class PsycopgTransaction(JoinedTransaction):
    """For an async connection, `resolve` turns an awaitable into its result."""

    def __init__(self, connection: Any, resolve: Callable[[Any], Any]) -> None:
        super().__init__("postgresql", "format", self._run_one)
        self._connection = connection
        self._resolve = resolve
        self._follower: list[str] = []
        self._gathered: list[str] | None = None

    @contextmanager
    def followed_by(self, sql: str) -> Iterator[None]:
        self._follower = [sql]
        try:
            yield
        finally:
            self._follower = []

    @contextmanager
    def last_writes(self) -> Iterator[None]:
        gathered: list[str] = []
        self._gathered = gathered
        try:
            yield
        finally:
            self._gathered = None
        if gathered:
            explaining(self._send, ";".join([*gathered, "COMMIT"]))

    def _run_one(self, sql: str, parameters: tuple[Any, ...]) -> list[Row]:
        statement = sql % tuple(map(_literal, parameters))
        if self._gathered is not None:
            self._gathered.append(statement)
            return []
        return self._send(statement)

    def _send(self, statement: str) -> list[Row]:
        connection, opening = self._connection, self._opening()
        connection.pgconn.send_query(";".join([*opening, statement, *self._follower]).encode())
        results = self._resolve(connection.wait(generators.execute(connection.pgconn)))
        if results[-1].status == ExecStatus.FATAL_ERROR:
            raise error_in(results[-1], connection)
        result = results[len(opening)]
        if not result.ntuples:
            return []
        converter = Transformer(connection)
        converter.set_pgresult(result)
        return converter.load_rows(0, result.ntuples, tuple)

    def _opening(self) -> list[str]:
        if self._connection.pgconn.transaction_status != TransactionStatus.IDLE:
            return []
        level = self._connection.isolation_level
        return [f"BEGIN ISOLATION LEVEL {level.name.replace('_', ' ')}" if level else "BEGIN"]


def _literal(value: str | bytes | float) -> str:
    """In hexadecimal, no text needs escaping, whatever the connection's settings."""
    if isinstance(value, str):
        return f"convert_from({_literal(value.encode())}, 'UTF8')"
    if isinstance(value, bytes):
        return f"decode('{value.hex()}', 'hex')"
    return f"({value + 0!r})"
