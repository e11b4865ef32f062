"""What `dm serve` and `dm admin` share. They work on the database itself.

They import the service only as they run, so that `dm --help` stays quick.
"""

import os
from typing import TYPE_CHECKING

import click

from sendonce.cli.errors import bad_input

if TYPE_CHECKING:
    from sendonce.db import Database

PORT = 8470

db_option = click.option(
    "--db",
    envvar="DM_DATABASE",
    show_envvar=True,
    metavar="PATH|URL",
    help="An SQLite file, or postgresql://... By default, a file in the DM home.",
)
url_option = click.option(
    "--url",
    envvar="DM_PUBLIC_URL",
    show_envvar=True,
    metavar="URL",
    help="Where people reach the service, for the link that is printed.",
)


def location_of(db: str | None) -> str:
    from sendonce.relay.home import Home

    return db or Home("dm").file("service.sqlite3")


def open_database(db: str | None, create: bool) -> "Database":
    from sendonce.db import connect
    from sendonce.dm.service.records import schema

    location = location_of(db)
    if not create and "://" not in location and not os.path.exists(os.path.expanduser(location)):
        raise bad_input(
            f"There is no database at {location}.", "Pass the --db that `dm serve` has."
        )
    database = connect(location, ours_only=True)
    schema.prepare(database)
    return database


def public_url(url: str | None) -> str:
    if url and not url.lower().startswith(("http://", "https://")):
        raise bad_input(f"--url must start with https:// or http://; got {url!r}.")
    return url or f"http://127.0.0.1:{PORT}"
