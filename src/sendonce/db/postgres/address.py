"""Where a PostgreSQL database is: connecting to it, and naming it in errors."""

from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from sendonce.db.base import LockTimeoutError
from sendonce.db.postgres.connection import Connection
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
        try:
            return Connection(_DEFAULTS | self._parts | {"client_encoding": "utf8"})
        except psycopg.Error as error:
            raise self.explain(error) from None

    def explain(self, error: psycopg.Error) -> StoreError:
        if isinstance(error, psycopg.errors.DiskFull):
            return DiskFullError(f"The disk that holds {self.name} is full. Nothing was changed.")
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        is_timeout = isinstance(error, psycopg.errors.LockNotAvailable)
        return (LockTimeoutError if is_timeout else StoreError)(f"Cannot use {self.name}: {cause}.")
