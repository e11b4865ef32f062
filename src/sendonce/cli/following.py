"""`sendonce wait`, `flush` and `watch`: looking on while the relay works."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import click

from sendonce import Answer, ItemView, Outbox, Status
from sendonce.cli import items, looking, options, output
from sendonce.cli.errors import CommandError, still_queued
from sendonce.cli.group import open_relay
from sendonce.relay.relay import Relay
from sendonce.relay.status import UNSENT, first_error, first_unsent, store_error
from sendonce.relay.waiting import can_progress, wait_for

_FLUSH_POLL_SECONDS = 0.1
_WATCH_POLL_SECONDS = 0.5


@click.command(short_help="Wait until one request is sent.")
@options.key_argument()
@options.timeout_option
@output.json_option
def wait(key: str, timeout: float) -> None:
    """Wait for a request, and print the server's answer. Exits 0 once it is sent, 1 if it will not
    be without you, and 3 if the time runs out.

    \b
    Example:
      sendonce wait sale-2041 --timeout 60
    """
    relay = open_relay()
    await_answer(relay, items.find(relay, key)[1], timeout)


def await_answer(relay: Relay, item: ItemView, timeout: float) -> None:
    """Print `item` once it is sent. If the wait ends otherwise, print it and raise."""
    if item.status in ("waiting", "sending"):
        # After Ctrl-C the key is printed all the same, since the item stays.
        with suppress(KeyboardInterrupt):
            relay.start_or_warn()
            with output.progress("Sending", None):
                item = wait_for(relay, relay.outbox, item.key, timeout, item.owner)
    if item.status != "sent":
        output.emit(items.details(item))
        raise items.not_sent(relay, item)
    answer = item.answer or Answer()  # A program's `send` function need not give one.
    sent = f"Sent: HTTP {answer.status}." if answer.status else "Sent."
    output.emit(items.details(item), sent, answer.body.decode(errors="replace"))


@click.command(short_help="Try everything now, and wait until it is sent.")
@options.timeout_option
@output.json_option
def flush(timeout: float) -> None:
    """Try everything now. Exits 0 once nothing is left unsent, 1 if all that is left needs your
    decision, and 3 if the time runs out.

    \b
    Example:
      sendonce flush --timeout 60 && poweroff
    """
    relay = open_relay()
    outbox, deadline = relay.outbox, time.monotonic() + timeout
    before = outbox.counts()
    total = sum(before[status] for status in UNSENT)
    if total:
        relay.has_queued = True
        outbox.wake()
        relay.start()
    with output.progress("Sending", total) as show:
        while True:
            is_progressing, counts = _can_progress(outbox), outbox.counts()
            left = {status: counts[status] for status in UNSENT}
            sent = max(0, counts["sent"] - before["sent"])
            if not is_progressing or time.monotonic() >= deadline:
                break
            show(sent, f"{sent:,} of {total:,}  {_cause(relay) or ''}")
            time.sleep(_FLUSH_POLL_SECONDS)
            relay.restart_if_needed()
    done = "" if any(left.values()) else " Nothing is left unsent."
    dropped = max(0, counts["dropped"] - before["dropped"])
    ended = f"Sent {output.count(sent, 'request')}{f', and dropped {dropped:,}' * bool(dropped)}."
    output.emit({"sent": sent, "dropped": dropped, **left}, ended + done)
    if not done:
        message = f"Left: {items.counts_in_words(left)}."
        error, hint = _cause(relay), "See `sendonce list`."
        if is_progressing:
            raise still_queued(f"{message} {error or ''}", hint)
        raise CommandError("needs_decision", f"{message} {error or ''}", hint)


def _cause(relay: Relay) -> str | None:
    """Why the queue is not empty yet."""
    oldest = first_unsent(relay.outbox, 1)
    scheduled = (items.why_unsent(item) for item in oldest if item.waits_for == "not_before")
    return store_error(relay) or first_error(oldest) or next(scheduled, None)


def _can_progress(outbox: Outbox) -> bool:
    """Some item can still be sent without a person."""
    counts = outbox.counts()
    if counts["sending"] or not (counts["stuck"] or counts["needs_confirmation"]):
        return bool(counts["waiting"] or counts["sending"])
    # Items move while they are read, so a change in the counts is movement too.
    can_go = any(can_progress(outbox, item) for item in outbox.items("waiting"))
    return can_go or outbox.counts() != counts


@click.command(short_help="Follow the queue in a live table.")
@output.json_option
def watch() -> None:
    """Show what is unsent, as it changes, until Ctrl-C.

    Piped, it prints a line of JSON whenever the counts or the last error change.
    """
    relay = open_relay()
    with suppress(KeyboardInterrupt):
        if output.wants_json():
            _watch_as_json(relay)
        else:
            _watch_as_table(relay)


def _ticks(relay: Relay) -> Iterator[None]:
    while True:
        yield
        time.sleep(_WATCH_POLL_SECONDS)
        relay.restart_if_needed()


def _counts(outbox: Outbox) -> dict[Status, int]:
    """A store keeps no counts by destination, so those are of the unsent items, one by one."""
    filters = items.filters()
    if "to" not in filters:
        return outbox.counts(filters.get("owner"))
    return {status: sum(1 for _ in outbox.items(status, **filters)) for status in UNSENT}


def _watch_as_json(relay: Relay) -> None:
    last = None
    for _ in _ticks(relay):
        unsent = sorted(first_unsent(relay.outbox, **items.filters()), key=lambda it: it.age)
        now = {
            "running": relay.leader() is not None if relay.is_ours else None,
            "counts": _counts(relay.outbox),
            "last_error": store_error(relay) or first_error(unsent),
        }
        if now != last:
            output.emit(last := now)


def _watch_as_table(relay: Relay) -> None:
    from rich.live import Live
    from rich.text import Text

    from sendonce.cli.tables import table_lines

    with Live(auto_refresh=False) as live:
        for _ in _ticks(relay):
            height = max(1, live.console.height - 3)
            rows = map(looking.cells, first_unsent(relay.outbox, height, **items.filters()))
            lines = islice(table_lines(looking.HEADINGS, rows, "Nothing is left unsent."), height)
            state = f"Relay {'running' if relay.leader() else 'not running'}. " * relay.is_ours
            title = f"{state}{items.counts_in_words(_counts(relay.outbox))}. Ctrl-C ends."
            live.update(Text.from_ansi("\n".join([title, "", *lines])), refresh=True)
