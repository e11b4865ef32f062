"""`sendonce send`."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import click

from sendonce import InvalidInputError, ItemView
from sendonce.cli import inputs, options, output
from sendonce.cli.errors import CommandError, bad_input
from sendonce.cli.group import open_relay
from sendonce.relay.relay import Relay
from sendonce.relay.urls import checked_url

_METHODS = ("POST", "PUT", "PATCH", "DELETE")
_PROGRESS_EVERY = 2000


@click.command(short_help="Queue a request.")
@click.argument("url")
@click.option("--data", "-d", metavar="JSON|@FILE|-", help="The JSON body of one request.")
@click.option("--jsonl", metavar="FILE|-", help="One JSON body a line: all or none.")
@click.option("--file", type=click.Path(readable=False), help="A file, sent as the raw body.")
@click.option("--content-type", metavar="TYPE", help="For --file. By default, from its name.")
@click.option(
    "--method",
    "-X",
    type=click.Choice(_METHODS, case_sensitive=False),
    default="POST",
    metavar="METHOD",
    help="POST (the default), PUT, PATCH or DELETE.",
)
@click.option("--lane", help="Requests of one lane arrive in the order queued.")
@options.wait_option
@output.json_option
def send(
    url: str,
    data: str | None,
    jsonl: str | None,
    file: str | None,
    content_type: str | None,
    method: str,
    lane: str | None,
    wait: float | None,
) -> None:
    """Store a request on disk, print its key, and leave it to the relay.

    \b
    Examples:
      sendonce send https://api.example.com/sales --data '{"total": 1250}'
      sendonce send https://api.example.com/sales --jsonl day.jsonl --lane till
      sendonce send https://api.example.com/pics/1 -X PUT --file 1.jpg --wait 30
    """
    has_no_body = method == "DELETE" and data is jsonl is file is None
    if [data, jsonl, file].count(None) != 2 and not has_no_body:
        raise bad_input("Give exactly one of --data, --jsonl and --file.")
    if content_type is not None and file is None:
        raise bad_input("--content-type goes with --file. The other bodies are JSON.")
    kind = f"{method} {checked_url(url)}"
    relay = open_relay(restart=False)
    if jsonl is not None:
        _send_lines(relay, kind, jsonl, lane, wait)
        return
    if file is not None:
        item = _add_file(relay, kind, file, content_type, lane)
    elif has_no_body:
        item = relay.outbox.add_file(kind, b"", lane=lane)
    else:
        item = relay.outbox.add(kind, _payload(data or ""), lane=lane)
    if wait is None:
        _report(relay, {"key": item.key, "status": item.status}, f"Queued as {item.key}.")
    else:
        _await_answer(relay, item, wait)


def _report(relay: Relay, value: object, sentence: str) -> None:
    try:
        output.emit(value, sentence)
    finally:  # Also if nobody reads our output.
        relay.start_or_warn()


def _payload(data: str) -> Any:
    if data == "-" or data.startswith("@"):
        return inputs.read_json(data.removeprefix("@"))
    return inputs.parse_json(data, "--data")


def _add_file(
    relay: Relay, kind: str, path: str, content_type: str | None, lane: str | None
) -> ItemView:
    from sendonce.media_types import media_type_of

    content_type = content_type or media_type_of(path)
    with inputs.open_bytes(path) as file, output.progress("Copying", None):
        return relay.outbox.add_file(kind, file, content_type=content_type, lane=lane)


def _await_answer(relay: Relay, item: ItemView, timeout: float) -> None:
    from sendonce.cli import items
    from sendonce.relay.waiting import wait_for

    if not output.wants_json():
        output.say(f"Queued as {item.key}.")
    try:
        relay.start_or_warn()
        with output.progress("Sending", None):
            item = wait_for(relay, relay.outbox, item.key, timeout)
    except KeyboardInterrupt:  # The key is printed all the same, since the item stays.
        pass
    if item.status != "sent" or item.answer is None:
        output.emit(items.details(item))
        raise items.not_sent(relay, item)
    body = item.answer.body.decode(errors="replace")
    output.emit(items.details(item), f"Sent: HTTP {item.answer.status}.", body)


def _send_lines(relay: Relay, kind: str, path: str, lane: str | None, wait: float | None) -> None:
    lines, began = inputs.JsonLines(path), datetime.now(UTC)
    with output.progress("Queueing", None) as show:

        def payloads() -> Iterator[Any]:
            for number, payload in enumerate(lines):
                if number % _PROGRESS_EVERY == 0:
                    show(number, f"line {lines.line:,}")
                yield payload
            show(0, f"storing {output.count(lines.line, 'line')}")

        try:
            queued = relay.outbox.add_many(kind, payloads(), lane=lane)
        except InvalidInputError as error:
            if not lines.line:
                raise
            where = f"{inputs.name_of(path)}, line {lines.line}"
            fault = str(error).partition(": ")[2]  # After the index.
            raise bad_input(f"Bad JSON in {where}: {fault}", "Nothing was queued.") from None
    ended = datetime.now(UTC)
    _report(relay, {"queued": queued}, f"Queued {output.count(queued, 'request')}.")
    if wait is not None:
        items = relay.outbox.items(lane=lane)
        ours = (item for item in items if item.kind == kind and began <= item.written_at <= ended)
        _await_all(relay, ours, queued, wait)


def _await_all(relay: Relay, ours: Iterator[ItemView], total: int, timeout: float) -> None:
    from sendonce.cli import items
    from sendonce.relay.waiting import wait_for

    deadline, done = time.monotonic() + timeout, 0
    with output.progress("Sending", total) as show:
        for item in ours:
            if item.status != "sent":
                show(done, f"{done:,} of {total:,}")
                item = wait_for(relay, relay.outbox, item.key, deadline - time.monotonic())
            if item.status != "sent":
                raise items.not_sent(relay, item)
            done += 1
    if done < total:
        raise CommandError("not_found", f"Sent {done:,} of {total:,}. The rest left the queue.")
    if not output.wants_json():
        output.say("All sent.")
