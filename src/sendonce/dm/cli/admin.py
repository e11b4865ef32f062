"""`dm admin`."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from sendonce.cli.errors import bad_input
from sendonce.cli.output import count, emit, json_option
from sendonce.dm.cli.hosting import (
    db_option,
    open_database,
    public_url,
    url_option,
)
from sendonce.dm.contract import parse_address

if TYPE_CHECKING:
    from sendonce.db import Transaction

T = TypeVar("T")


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

    new_id = parse_address(account)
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

    link = _transact(db, lambda tx: codes.issue(tx, "invitation", None, public_url(url)))
    emit(link, f"This link lets one person join, within {codes.LIFETIME_DAYS} days:", link.url)


@admin.command("reset-password")
@click.argument("account", metavar="ID")
@db_option
@url_option
@json_option
def reset_password(account: str, db: str | None, url: str | None) -> None:
    """Print a link with which a person sets a new password."""
    from sendonce.dm.service.records import codes

    link = _transact(db, lambda tx: codes.issue(tx, "reset", _person(tx, account), public_url(url)))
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


@admin.command("set-quota")
@click.argument("account", metavar="ID")
@click.argument("mebibytes", metavar="MIB", type=click.IntRange(0, 2**40))
@db_option
@json_option
def set_quota(account: str, mebibytes: int, db: str | None) -> None:
    """Set how many MiB of files a person and their agents may upload in all."""
    from sendonce.dm.service.records import files

    quota = _transact(db, lambda tx: files.set_quota(tx, _person(tx, account), mebibytes << 20))
    emit(quota, f"They have used {quota.used >> 20:,} MiB of {mebibytes:,} MiB.")


@admin.command("set-maker")
@click.argument("group")
@click.argument("account", metavar="ID")
@db_option
@json_option
def set_maker(group: str, account: str, db: str | None) -> None:
    """Name the member of a group who may remove others."""
    from sendonce.dm.service.records import groups

    maker = _transact(db, lambda tx: groups.set_maker(tx, group, account))
    emit({"maker": maker}, f"{maker} can now remove members of it.")


@admin.command()
@click.argument("path", type=click.Path(dir_okay=False))
@db_option
@json_option
def backup(path: str, db: str | None) -> None:
    """Copy an SQLite database, files and all, to a new file. The service may be running."""
    from sendonce.dm.service.backup import copy

    with open_database(db, create=False) as database:
        if database.engine != "sqlite":
            hint = "Run: pg_dump --format=custom --file=PATH URL"
            raise bad_input("A PostgreSQL database is backed up by pg_dump.", hint)
        if os.path.lexists(path):
            raise bad_input(f"{path} exists.", "A backup goes to a new file.")
        copy(database.name, path)
    emit({"path": os.path.abspath(path)}, f"Backed up to {path}.")


def _transact(db: str | None, work: Callable[["Transaction"], T], create: bool = False) -> T:
    with open_database(db, create) as database:
        return database.transact(work)


def _person(tx: "Transaction", typed: str) -> str:
    from sendonce.dm.service.records import accounts

    account = accounts.get(tx, typed)
    if account.kind != "person":
        raise bad_input(f"{account.id} is an agent, and this needs a person.")
    return account.id
