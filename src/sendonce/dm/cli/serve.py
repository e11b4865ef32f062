"""`dm serve`."""

import click

from sendonce.cli.errors import CommandError
from sendonce.cli.output import say
from sendonce.dm.cli.hosting import (
    PORT,
    db_option,
    location_of,
    open_database,
    public_url,
    url_option,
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
        base_url = public_url(url or here)
        with open_database(db, create=True) as database:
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
        server.run(location_of(db), listener, workers)
