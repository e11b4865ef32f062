"""Connections to PostgreSQL: where they go, what their errors mean, and their reuse.

psycopg's own pool connects in background threads. Those do not survive a fork, and they hide why
a connection failed, so a caller would wait out a timeout where this one learns the cause at once.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from sendonce.db.per_process import per_process
from sendonce.db.postgres_connection import Connection
from sendonce.errors import DiskFullError, InvalidInputError, StoreError

# Unless the URL says otherwise. Without these, a host that vanishes is waited for for hours.
_DEFAULTS: dict[str, Any] = {
    "application_name": "sendonce",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
STORAGE_FAULTS = (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction)
# Statistics are reset by a crash, and differ on a promoted standby.
_ABOUT_THE_SERVER = """
    SELECT current_setting('synchronous_commit'), stats_reset::text FROM pg_stat_bgwriter
"""


class Address:
    def __init__(self, url: str) -> None:
        # Neither libpq's message nor a part of a misread URL is shown: both can hold the password.
        try:
            self._parts: dict[str, Any] = conninfo_to_dict(
                f"postgresql://{url.partition('://')[2]}"
            )
        except (psycopg.Error, ValueError):
            self._parts = {"host": "@"}
        user, host, port, database = (
            str(self._parts.get(part, "")) for part in ("user", "host", "port", "dbname")
        )
        if "@" in host + database or port.strip("0123456789,"):
            raise InvalidInputError(
                "The database's URL is malformed. Write postgresql://user:password@host:5432/name, "
                "with any @, / or % in the password as %40, %2F or %25, and only libpq's options."
            )
        self.name = f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{database}"
        # Options can choose another schema, and so other tables.
        self.identity = self.name, self._parts.get("options")

    def connect(self) -> Connection:
        options: dict[str, Any] = _DEFAULTS | self._parts | {"client_encoding": "utf8"}
        try:
            connection = Connection.connect(
                autocommit=True, cursor_factory=psycopg.RawCursor, **options
            )
            [(syncing, connection.server_life)] = connection.run_script(_ABOUT_THE_SERVER)
        except psycopg.Error as error:
            raise self.explain(error) from None
        connection.syncs_commits = syncing != "off"
        return connection

    def explain(self, error: psycopg.Error) -> StoreError:
        if isinstance(error, psycopg.errors.DiskFull):
            return DiskFullError(f"The disk that holds {self.name} is full. Nothing was changed.")
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        return StoreError(f"Cannot use {self.name}: {cause}.")


class Pool:
    """Callers beyond `size` wait their turn."""

    def __init__(self, address: Address, size: int) -> None:
        self._address = address
        self._ours = per_process(lambda: (threading.Semaphore(size), list[Connection]()))

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        turns, idle = self._ours()
        with turns:
            try:
                connection = idle.pop()
            except IndexError:
                connection = self._address.connect()
            try:
                yield connection
            finally:
                if connection.pgconn.transaction_status == TransactionStatus.IDLE:
                    connection.is_reused = True
                    idle.append(connection)
                else:
                    connection.close()

    def close_idle(self) -> None:
        idle = self._ours()[1]
        while True:
            try:
                idle.pop().close()
            except IndexError:
                return
