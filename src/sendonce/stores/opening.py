"""From a path, a URL or a database to its store."""

from sendonce.db import Database, connect
from sendonce.db.opening import Location
from sendonce.stores.base import Store
from sendonce.stores.sqlite import SqliteStore


def open_store(location: Location | Database) -> Store:
    database = connect(location, ours_only=True)
    if database.engine == "sqlite":
        return SqliteStore(database)
    from sendonce.stores.postgres import PostgresStore  # It needs the postgres extra.

    return PostgresStore(database)
