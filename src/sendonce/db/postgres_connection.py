"""A connection that runs statements on libpq itself.

A psycopg cursor costs several times the round trip to a nearby server, and lets other threads in
at each step. Here a statement is one call, and psycopg only converts the values.
"""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from sendonce.db.interface import Row

_MOST_PREPARED = 256
_SUCCESSES = (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK, ExecStatus.EMPTY_QUERY)
_numbers = itertools.count()


class Connection(psycopg.Connection[Row]):
    syncs_commits: bool
    server_life: str  # While this stays the same, no transaction id is given out twice.
    is_reused = False

    def run_script(self, sql: str) -> list[Row]:
        """Any number of statements, without parameters. Returns the last one's rows."""
        return self._rows(self.pgconn.exec_(sql.encode()))

    def run(self, sql: str, parameters: Sequence[Any]) -> list[Row]:
        converter, libpq = self._converter, self.pgconn
        values: Any = converter.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        types, formats = converter.types, converter.formats
        name = self._statements.get((sql, types))
        if name is None:
            has_room = len(self._statements) < _MOST_PREPARED
            name = b"sendonce_%d" % next(_numbers) if has_room else b""
            self._rows(libpq.prepare(name, sql.encode(), types))
            if has_room:
                self._statements[sql, types] = name
        try:
            return self._rows(libpq.exec_prepared(name, values, formats, Format.BINARY))
        except (psycopg.errors.FeatureNotSupported, psycopg.errors.InvalidSqlStatementName):
            self._statements.clear()  # A migration has changed what they return.
            raise

    def run_many(self, sql: str, sets: Sequence[Sequence[Any]]) -> list[Row]:
        """In one pipeline."""
        rows: list[Row] = []
        with self.cursor() as cursor:
            cursor.executemany(sql, sets, returning=True)
            while cursor.description:
                rows += cursor.fetchall()
                if not cursor.nextset():
                    break
        return rows

    def _rows(self, result: PGresult) -> list[Row]:
        if result.status not in _SUCCESSES:
            raise error_in(result, self)
        if not result.ntuples:
            return []
        self._converter.set_pgresult(result)
        return self._converter.load_rows(0, result.ntuples, tuple)

    @cached_property
    def _converter(self) -> psycopg.abc.Transformer:
        return Transformer(self)

    @cached_property
    def _statements(self) -> dict[object, bytes]:
        return {}


def error_in(result: PGresult, connection: psycopg.BaseConnection[Any]) -> psycopg.Error:
    error = psycopg.errors.error_from_result(result)
    if error.sqlstate is None:  # From libpq, which after a failed send still calls the link good.
        connection.pgconn.finish()
    return psycopg.OperationalError(str(error)) if connection.closed else error
