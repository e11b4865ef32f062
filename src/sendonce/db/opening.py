"""From a path or URL to a database."""

import os
import re

from sendonce.db.base import Database
from sendonce.db.sqlite.database import SqliteDatabase
from sendonce.errors import InvalidInputError

Location = str | os.PathLike[str]

# SQLAlchemy's spelling, with the driver after a plus, is taken too.
_POSTGRES_URL = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
# Also what `Path` makes of a URL, and libpq's other notation. Neither should become a file.
_MISTAKEN_URL = re.compile(r"://|^postgres(ql)?(\+\w+)?:|(^| )(host|dbname|password)=")


def connect(
    location: Location | Database, *, ours_only: bool = False, create: bool = True
) -> Database:
    """Open a database.

    `location` is a postgresql:// URL, or the path of an SQLite file, which is created if there is
    none, unless `create` is false. A `Database` is returned as it is. With `ours_only`, an SQLite
    file that only another program has used is refused.
    """
    if isinstance(location, Database):
        return location
    if not isinstance(location, str | os.PathLike):
        raise InvalidInputError(
            f"Expected a database's path or URL; got {type(location).__name__}."
        )
    path = os.fspath(location)
    if _POSTGRES_URL.match(path.strip()):
        try:
            from sendonce.db.postgres.database import PostgresDatabase
        except ImportError as error:
            advice = "This needs the postgres extra. In sendonce's clone: pip install '.[postgres]'"
            raise InvalidInputError(advice) from error
        return PostgresDatabase(path.strip())
    if _MISTAKEN_URL.search(path):  # Not quoted, as it may hold a password.
        raise InvalidInputError(
            "That is not a kind of database we know. Give the path of an SQLite file, or a URL "
            "such as postgresql://user:password@host/name."
        )
    if path in ("", ":memory:"):
        raise InvalidInputError("A database needs a file's path. For tests there is MemoryStore.")
    file = os.path.expanduser(path)
    if not create and not (os.path.isfile(file) and os.path.getsize(file)):
        # What follows a colon is left out, in case this is a mistyped URL with its password.
        shown = re.sub(r":.*@", ":...@", path, flags=re.DOTALL)
        raise InvalidInputError(f"There is no database at {shown}. Check the path.")
    return SqliteDatabase(path, ours_only=ours_only)
