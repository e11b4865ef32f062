"""`sendonce remote`. No header's value is ever printed, not even in an error."""

from typing import Any

import click

from sendonce.cli import actions, output
from sendonce.cli.errors import CommandError
from sendonce.cli.group import open_relay
from sendonce.cli.headers import header_option, parse_headers
from sendonce.relay.relay import Relay
from sendonce.relay.remotes import Remote
from sendonce.relay.status import UNSENT
from sendonce.relay.urls import checked_prefix


@click.group(short_help="Keep the credentials for a server.")
def remote() -> None:
    """A remote is a URL prefix with the headers that go to the URLs under it."""


@remote.command(short_help="Add a remote, or replace its headers.")
@click.argument("url")
@header_option
@click.option(
    "--sendonce-server/--no-sendonce-server",
    default=None,
    help="The server uses sendonce.server. A replaced remote keeps this setting.",
)
@output.json_option
def add(url: str, headers: tuple[str, ...], sendonce_server: bool | None) -> None:
    """Add a remote, or replace its headers. Queued requests use them from their next attempt.

    \b
    Examples:
      sendonce remote add https://api.example.com -H 'Authorization: Bearer ...'
      sendonce remote add https://api.example.com -H @headers.txt
    """
    prefix, parsed = checked_prefix(url), parse_headers(headers)
    relay = open_relay(restart=False)
    if sendonce_server is None:
        sendonce_server = any(r.sendonce_server for r in relay.remotes.all() if r.url == prefix)
    added = Remote(prefix, parsed, sendonce_server)
    verb = "Replaced" if relay.remotes.put(prefix, added) else "Added"
    output.emit(_described(added), f"{verb} {prefix}, with {output.count(len(parsed), 'header')}.")
    if relay.has_work():
        relay.outbox.wake()
        relay.start_or_warn()


@remote.command("list")
@output.json_option
def list_remotes() -> None:
    """List the remotes, with the names of their headers."""
    output.emit_list(
        map(_described, open_relay().remotes.all()),
        ("URL", "SERVER", "HEADERS"),
        lambda r: (r["url"], "sendonce" if r["sendonce_server"] else "any", " ".join(r["headers"])),
        "No remotes.",
    )


@remote.command()
@click.argument("url")
@output.yes_option
@output.json_option
def remove(url: str, yes: bool) -> None:
    """Forget a remote and its headers. If unsent requests use it, this asks first."""
    prefix, relay = checked_prefix(url), open_relay(restart=False)
    if _is_in_use(relay, prefix):
        warning = "Unsent requests use it. They would go with a wider remote's headers, or none."
        actions.confirm(warning, yes)
    if not relay.remotes.put(prefix, None):
        raise CommandError("not_found", f"No remote is at {prefix}.", "See `sendonce remote list`.")
    output.emit({"removed": prefix}, f"Removed {prefix}.")


def _is_in_use(relay: Relay, prefix: str) -> bool:
    unsent = (item for status in UNSENT for item in relay.outbox.items(status))
    used = (relay.remotes.covering(item.kind.partition(" ")[2]) for item in unsent)
    return any(remote and remote.url == prefix for remote in used)


def _described(remote: Remote) -> dict[str, Any]:
    names = list(remote.headers)
    return {"url": remote.url, "headers": names, "sendonce_server": remote.sendonce_server}
