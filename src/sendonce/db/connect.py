"""From a path or URL to a database."""

import os

from sendonce.db.interface import Database
from sendonce.db.sqlite import SqliteDatabase
from sendonce.errors import InvalidInputError

Location = str | os.PathLike[str]


def connect(location: Location | Database, *, ours_only: bool = False) -> Database:
    """Open a database, creating an SQLite file if there is none.

    With `ours_only`, an SQLite file that only another program has used is refused.
    """
    if isinstance(location, Database):
        return location
    if not isinstance(location, str | os.PathLike):
        raise InvalidInputError(f"Expected a database's path; got {type(location).__name__}.")
    path = os.fspath(location)
    if "://" in path:
        raise InvalidInputError(f"{path.partition('://')[0]}:// is not a kind of database we know.")
    if path in ("", ":memory:"):
        raise InvalidInputError("A database needs a file's path. For tests there is MemoryStore.")
    return SqliteDatabase(path, ours_only=ours_only)
