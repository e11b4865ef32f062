"""From a path, a URL or a database to its store."""

from sendonce.db import Database, connect
from sendonce.db.opening import Location
from sendonce.errors import StoreError
from sendonce.stores.base import Store
from sendonce.stores.migrations import check_format
from sendonce.stores.sqlite import SqliteStore


def open_store(location: Location | Database, *, create: bool = True) -> Store:
    """The store at `location`. Unless `create`, it must be there, and in this release's format."""
    database = connect(location, ours_only=True, create=create)
    if not create:
        try:
            check_format(database)
        except StoreError:
            if database is not location:
                database.close()
            raise
    if database.engine == "sqlite":
        return SqliteStore(database)
    from sendonce.stores.postgres import PostgresStore  # It needs the postgres extra.

    return PostgresStore(database)
