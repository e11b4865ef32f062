"""`dm serve` and `dm admin`, which work on the database itself.

The service is imported inside each command, so that `dm --help` stays quick.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from sendonce.cli.errors import CommandError, bad_input
from sendonce.cli.output import count, emit, json_option, say

if TYPE_CHECKING:
    from sendonce.db import Database, Transaction

T = TypeVar("T")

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


@click.command()
@db_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=PORT,
    show_default=True,
    help="0 takes any free port.",
)
@click.option("--workers", type=click.IntRange(1), default=1, help="How many processes serve.")
@url_option
def serve(db: str | None, host: str, port: int, workers: int, url: str | None) -> None:
    """Run the service and its website.

    With no accounts yet, it prints a one-time link that creates the first.

    \b
    Examples:
      dm serve
      dm serve --db postgresql:///dm --workers 4 --url https://dm.example.org
    """
    try:
        from sendonce.dm.service import server
    except ModuleNotFoundError as error:
        hint = "In your clone of sendonce, run: pip install '.[dm]'"
        raise CommandError("not_installed", f"The service needs {error.name}.", hint) from None
    from ipaddress import ip_address

    from sendonce.dm.service.records import accounts, codes

    try:
        listener = server.listen(host, port)
    except OSError as error:
        message = f"Cannot listen on {host}, port {port}: {str(error.strerror).split(' (')[0]}."
        raise CommandError("cannot_listen", message, "Try another --port or --host.") from None
    with listener:
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        here = f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}"
        base_url = _base_url(url or here)
        with _open(db, create=True) as database:
            first = database.transact(
                lambda tx: (
                    None if accounts.any_exist(tx) else codes.issue(tx, "first", None, base_url)
                )
            )
        say(f"DM is at {here}", f"Its data is in {database.name}")
        if not ip_address(listener.getsockname()[0]).is_loopback:
            say("Other machines can reach it, over plain HTTP. Put a proxy with TLS in front.")
        if first:
            say("To create the first account, open this link. It works once.", first.url)
        server.run(_location(db), listener, workers)


@click.group()
def admin() -> None:
    """Manage accounts and backups, where the database is."""


@admin.command("add-account")
@click.argument("account", metavar="ID")
@click.option("--custodian", metavar="ID", help="For an agent: the person who answers for it.")
@click.option("--name", help="The name that others see.")
@db_option
@json_option
def add_account(account: str, custodian: str | None, name: str | None, db: str | None) -> None:
    """Add a person or an agent, and print its token.

    A person gets a password for the website from `dm admin reset-password`.

    \b
    Examples:
      dm admin add-account c:ada --name Ada
      dm admin add-account si:scout --custodian c:ada
    """
    from sendonce.dm.service import addresses
    from sendonce.dm.service.records import accounts, tokens

    new_id = addresses.parse(account)
    if new_id is None or new_id.startswith(addresses.GROUP):
        hint = "An id is like c:ada for a person, or si:scout for an agent."
        raise bad_input(f"{account!r} is not an account's id.", hint)
    if new_id.startswith(addresses.AGENT) != (custodian is not None):
        raise bad_input("An agent needs a --custodian, and a person has none.")
    if name and not (len(name) <= 80 and name.isprintable()):
        raise bad_input("A --name is one line of at most 80 characters.")

    def add(tx: "Transaction") -> str:
        accounts.create(tx, new_id, name, None if custodian is None else _person(tx, custodian))
        return tokens.create(tx, new_id, "first token").token

    token = _transact(db, add, create=True)
    emit({"id": new_id, "token": token}, f"Added {new_id}. Its token is shown only now:", token)


@admin.command()
@db_option
@url_option
@json_option
def invite(db: str | None, url: str | None) -> None:
    """Print a link with which one person can join."""
    from sendonce.dm.service.records import codes

    link = _transact(db, lambda tx: codes.issue(tx, "invitation", None, _base_url(url)))
    emit(link, f"This link lets one person join, within {codes.LIFETIME_DAYS} days:", link.url)


@admin.command("reset-password")
@click.argument("account", metavar="ID")
@db_option
@url_option
@json_option
def reset_password(account: str, db: str | None, url: str | None) -> None:
    """Print a link with which a person sets a new password."""
    from sendonce.dm.service.records import codes

    link = _transact(db, lambda tx: codes.issue(tx, "reset", _person(tx, account), _base_url(url)))
    emit(link, f"This link sets the password once, within {codes.LIFETIME_DAYS} days:", link.url)


@admin.command()
@click.argument("account", metavar="ID")
@click.option(
    "--password", is_flag=True, help="Remove the password too, so that no way in is left."
)
@db_option
@json_option
def revoke(account: str, password: bool, db: str | None) -> None:
    """End all of an account's tokens, sessions and unused links."""
    from sendonce.dm.service.records import accounts, codes, tokens

    def end(tx: "Transaction") -> tuple[str, int]:
        tokens.lock_access(tx)
        found = accounts.get(tx, account).id
        if password:
            accounts.set_password_hash(tx, found, None)
        codes.withdraw(tx, found, "invitation")
        codes.withdraw(tx, found, "reset")
        return found, tokens.end_all(tx, found)

    found, ended = _transact(db, end)
    emit({"id": found, "revoked": ended}, f"Ended {count(ended, 'sign-in')} of {found}.")


@admin.command()
@click.argument("path", type=click.Path(dir_okay=False))
@db_option
@json_option
def backup(path: str, db: str | None) -> None:
    """Copy an SQLite database, files and all, to a new file. The service may be running."""
    from sendonce.dm.service.backup import copy

    with _open(db, create=False) as database:
        if database.engine != "sqlite":
            hint = "Run: pg_dump --format=custom --file=PATH URL"
            raise bad_input("A PostgreSQL database is backed up by pg_dump.", hint)
        if os.path.lexists(path):
            raise bad_input(f"{path} exists.", "A backup goes to a new file.")
        copy(database.name, path)
    emit({"path": os.path.abspath(path)}, f"Backed up to {path}.")


def _location(db: str | None) -> str:
    from sendonce.relay.home import Home

    return db or Home("dm").file("service.sqlite3")


def _open(db: str | None, create: bool) -> "Database":
    from sendonce.db import connect
    from sendonce.dm.service.records import schema

    location = _location(db)
    if not create and "://" not in location and not os.path.exists(os.path.expanduser(location)):
        raise bad_input(
            f"There is no database at {location}.", "Pass the --db that `dm serve` has."
        )
    database = connect(location, ours_only=True)
    schema.prepare(database)
    return database


def _transact(db: str | None, work: Callable[["Transaction"], T], create: bool = False) -> T:
    with _open(db, create) as database:
        return database.transact(work)


def _person(tx: "Transaction", typed: str) -> str:
    from sendonce.dm.service.records import accounts

    account = accounts.get(tx, typed)
    if account.kind != "person":
        raise bad_input(f"{account.id} is an agent, and this needs a person.")
    return account.id


def _base_url(url: str | None) -> str:
    if url and not url.lower().startswith(("http://", "https://")):
        raise bad_input(f"--url must start with https:// or http://; got {url!r}.")
    return url or f"http://127.0.0.1:{PORT}"
