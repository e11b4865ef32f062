"""A copy of an SQLite database that is in use."""

import os
import tempfile
from contextlib import closing

import apsw

from sendonce import StoreError


def copy(source: str, target: str) -> None:
    """One snapshot, readable by its owner alone. `target` appears only once it is whole."""
    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(target))) as folder:
            partial = os.path.join(folder, "backup")
            with closing(apsw.Connection(source, apsw.SQLITE_OPEN_READONLY)) as connection:
                connection.set_busy_timeout(60_000)
                connection.execute("PRAGMA synchronous = FULL; VACUUM INTO ?", (partial,))
            os.chmod(partial, 0o600)
            os.replace(partial, target)
    except (apsw.Error, OSError) as error:
        cause = getattr(error, "strerror", error)
        raise StoreError(f"Cannot back up to {target}: {cause}.") from error
