"""One connection to PostgreSQL, on which any number of statements cost one round trip.

It stays in psycopg's pipeline mode, where statements are sent without waiting and `sync()`
collects their results. A `with connection.pipeline()` for each trip would not do, because leaving
the block sends a Flush message after the Sync. The server then no longer counts the transaction as
idle, so a frozen process keeps its locks; and PgBouncer may keep a server reserved for it.
"""

import os
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from sendonce.db.base import Row

# Statistics are reset by a crash, and differ on a promoted standby.
_ABOUT_THE_SERVER = "SELECT pg_backend_pid(), stats_reset::text FROM pg_stat_bgwriter"
# Not at first use: after a rollback psycopg deallocates everything along with the next statement.
_USES_BEFORE_PREPARING = 2
_MOST_PREPARED = 256


class Statement:
    __slots__ = ("binary", "parameters", "rows", "sql")

    def __init__(self, sql: str, parameters: Sequence[Any] = (), *, binary: bool = True) -> None:
        self.sql = sql
        self.parameters = parameters
        self.binary = binary
        self.rows: list[Row] | None = None  # Until it has succeeded.


class Connection:
    def __init__(self, options: dict[str, Any]) -> None:
        self.driver = psycopg.connect(
            autocommit=True, cursor_factory=psycopg.RawCursor, prepare_threshold=None, **options
        )
        self.is_reused = False
        self._pipeline_mode = ExitStack()
        self._pipeline: psycopg.Pipeline | None = None
        _connections.add(self)
        try:
            # While `server_life` stays the same, no transaction id is given out twice.
            [(backend, self.server_life)] = self.driver.execute(_ABOUT_THE_SERVER)
        except BaseException:
            self.close()
            raise
        # A pooler makes up the process id that it announces. Behind one, the next transaction may
        # get another server, which lacks our prepared statements or has others by their names.
        if backend == self.driver.info.backend_pid:
            self.driver.prepare_threshold = _USES_BEFORE_PREPARING
            self.driver.prepared_max = _MOST_PREPARED

    @property
    def closed(self) -> bool:
        return self.driver.closed

    @property
    def is_idle(self) -> bool:
        """It works, and has no open transaction."""
        return self.driver.info.transaction_status == TransactionStatus.IDLE

    def run(self, statements: Sequence[Statement]) -> None:
        """Give each statement its rows, up to the first that fails, and raise that one's error."""
        cursors = []
        try:
            if self._pipeline is None:
                self._pipeline = self._pipeline_mode.enter_context(self.driver.pipeline())
            try:
                for each in statements:
                    cursors.append(
                        self.driver.execute(each.sql, each.parameters, binary=each.binary)
                    )
            except (psycopg.Error, UnicodeError):
                with suppress(psycopg.errors.PipelineAborted):  # It only echoes the first error.
                    self._pipeline.sync()
                raise
            self._pipeline.sync()
        except BaseException as error:
            # After a failed send or an interruption, nobody knows what is still on its way.
            is_lost = isinstance(error, psycopg.OperationalError) and not error.sqlstate
            if is_lost or not isinstance(error, psycopg.Error | UnicodeError):
                self.close()
            raise
        finally:
            if not self.closed:
                for statement, cursor in zip(statements, cursors, strict=False):
                    if cursor.pgresult is not None:
                        statement.rows = _rows(cursor)

    def run_script(self, sql: str) -> list[Row]:
        """Several statements in one text, which a pipeline refuses. Returns the last one's rows."""
        self._pipeline = None
        self._pipeline_mode.close()
        cursor = self.driver.execute(sql, prepare=False)
        while cursor.nextset():
            pass
        return _rows(cursor)

    def close(self) -> None:
        self.driver.close()
        with suppress(psycopg.Error):
            self._pipeline_mode.close()


def _rows(cursor: psycopg.Cursor[Row]) -> list[Row]:
    return [] if cursor.rownumber is None else cursor.fetchall()


def _detach_from_parent() -> None:
    """A fork's child must send nothing on its parent's sockets, not even when it cleans up.

    It cannot close the connections: that tells the server, and takes a lock that may be held.
    """
    for connection in _connections:
        if not connection.closed:
            with open(os.devnull, "rb") as nothing:
                os.dup2(nothing.fileno(), connection.driver.fileno(), inheritable=False)


_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_from_parent)
