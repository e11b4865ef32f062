"""`sendonce worker` and `sendonce dashboard`."""

from contextlib import suppress
from importlib.util import find_spec

import click

from sendonce.cli import options, output, queues
from sendonce.cli.errors import CommandError
from sendonce.cli.group import open_relay
from sendonce.operations.listening import listen, url_of


def _need(what: str, *modules: str) -> None:
    if not all(map(find_spec, ("starlette", "uvicorn", *modules))):
        raise CommandError(
            "missing_extra",
            f"{what} needs the operations extra.",
            "In sendonce's clone: pip install '.[operations]'",
        )


@click.command(short_help="Send from a program's outbox, as a service.")
@click.argument("path", metavar="MODULE:NAME")
@click.option(
    "--grace",
    type=options.Seconds(),
    default=30,
    help="After SIGTERM, how long attempts in flight may take; 30s by default.",
)
@click.option("--listen", "address", metavar="HOST:PORT", help="Serve /healthz and /metrics there.")
def worker(path: str, grace: float, address: str | None) -> None:
    """Send every owner's items until SIGTERM or Ctrl-C. Run as many workers as you like.

    MODULE:NAME is an Outbox, an AsyncOutbox, or a function that returns one. With
    $DJANGO_SETTINGS_MODULE, Django is set up first.

    \b
    Example:
      sendonce worker shop.outbox:outbox --listen 127.0.0.1:9100
    """
    from sendonce.operations.worker import run_worker

    if address is not None:
        _need("--listen", "prometheus_client")
    run_worker(path, grace, None if address is None else listen(address))


@click.command(short_help="See and mend a queue in a browser.", params=[queues.DB])
@click.option(
    "--listen",
    "address",
    default="127.0.0.1:0",
    metavar="HOST:PORT",
    help="By default, a free port on loopback.",
)
@output.json_option
def dashboard(address: str) -> None:
    """Serve the dashboard until Ctrl-C, and print its link. The link holds a secret, and whoever
    has it can read and change every item.

    \b
    Example:
      sendonce dashboard --db postgresql://shop@db.example.com/shop
    """
    _need("The dashboard", "jinja2")
    from sendonce.operations.dashboard import Dashboard
    from sendonce.operations.dashboard.secret_link import SecretLink

    with listen(address) as listener:
        relay, link = open_relay(), SecretLink()

        def start_relay() -> None:
            if relay.is_ours and relay.has_work():
                relay.start_or_warn()

        title = relay.title if isinstance(relay, queues.Attached) else "The relay's queue"
        app = Dashboard(
            relay.outbox, authorize=link.authorize, title=title, after_action=start_relay
        )
        url = f"{url_of(listener)}/{link.secret}/"
        output.emit(
            {"url": url}, "The dashboard is at this link until Ctrl-C. Keep it secret.", url
        )
        with suppress(KeyboardInterrupt):
            link.serve(app, listener)
