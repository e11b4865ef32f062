"""`dm emergency`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

import click
import msgspec

from sendonce.cli import actions, output
from sendonce.cli.errors import CommandError, bad_input, explaining
from sendonce.dm.cli.common import id_argument, open_client
from sendonce.dm.client.emergencies import Emergency
from sendonce.emergency import Platform

NOTICE = "Call your local emergency number first. This contacts no emergency service."
# Fewer digits after a space are more likely a piece of a number than a number.
_SHORTEST_LOOSE_NUMBER = 7
_LABELS = {"handed_to_sms": "handed to SMS", "needs_confirmation": "confirm", "stuck": "failed"}
_ORIGINALS = {
    "never_left": "It never left over the internet.",
    "withdrawing": "It may have arrived over the internet. The relay is asking the service to "
    "withdraw it, and `dm emergency list` tells how that ends.",
    "withdrawn": "It was withdrawn, and never arrived over the internet.",
    "arrived": "It has also arrived over the internet.",
    "unknown": "It may also have arrived over the internet.",
    "queued": "It is also still queued.",
}


@click.group(short_help="Get one urgent message out.", epilog=NOTICE)
def emergency() -> None:
    """Urgent messages have a queue of their own, so that nothing else delays them. While one is
    unsent, later ones are held until you release them.

    \b
    Example:
      dm emergency write c:ada 'Water rising, we are on the roof'
    """
    click.get_current_context().with_resource(_notice_in_errors())


@contextmanager
def _notice_in_errors() -> Iterator[None]:
    try:
        with explaining():
            yield
    except CommandError as error:
        error.hint = f"{error.hint}\n{NOTICE}" if error.hint else NOTICE
        raise


def _report(fields: dict[str, Any], *sentences: str | None) -> None:
    output.emit(fields | {"notice": NOTICE}, NOTICE, *sentences)


@emergency.command(epilog=NOTICE)
@click.argument("address")
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@output.json_option
def write(address: str, words: tuple[str, ...]) -> None:
    """Queue an urgent message."""
    client = open_client(restart=False)
    item, duplicate, held = client.emergency.write(address, " ".join(words))
    state = "These words are already queued" if duplicate else "Queued, and not delivered yet"
    route = "The relay sends it in the background as soon as there is a connection."
    if held:
        route = f"Held behind an earlier message. To let it go:\n  dm emergency send {item.key}"
    elif (leader := client.relay.leader()) is None:
        route = "The relay is not running, so it goes only after `dm relay start`."
    elif leader.ends_with:
        route = f"The relay tries to send it, but ends with {leader.ends_with}."
    elif not client.relay.is_installed():
        route += " After a reboot, run `dm relay start`."
    _report(
        {"key": item.key, "status": item.status, "duplicate": duplicate, "held": held},
        f"{state}: {item.key}.",
        route,
        "With phone signal, a text may get through sooner:",
        f"  dm emergency sms {item.key} --to NUMBER",
    )


@emergency.command("list", epilog=NOTICE)
@output.json_option
def list_messages() -> None:
    """List urgent messages, and those handed to SMS."""
    found = open_client().emergency.messages()
    if not output.wants_json():
        output.say(NOTICE)
    output.emit_list(
        found,
        ("KEY", "STATUS", "TO"),
        _cells,
        "No emergency messages.",
        lambda message: msgspec.structs.asdict(message) | {"notice": NOTICE},
    )


def _cells(message: Emergency) -> tuple[Any, ...]:
    words = f"{message.written_at.astimezone():%Y-%m-%d %H:%M} “{message.text or ''}”"
    status = _LABELS.get(message.status, message.status)
    note = _ORIGINALS[message.original] if message.original else message.error
    return message.key, status, message.address, words, note


@emergency.command(short_help="Release a held message.", epilog=NOTICE)
@id_argument(required=False)
@click.option("--all", "every", is_flag=True, help="All held messages, oldest first.")
@output.json_option
def send(key: str | None, every: bool) -> None:
    """Release a held or old message, or queue again one that failed or was handed to SMS."""
    if (key is not None) == every:
        raise bad_input("Give either a key or --all.")
    outbox = open_client(restart=False).emergency
    results = outbox.send_all() if key is None else [actions.checked(outbox.send(key))]
    keys = [result.key for result in results if result.ok]
    may_double = any(result.may_arrive_twice for result in results)
    _report(
        {"released": keys, "may_arrive_twice": may_double},
        f"Released {output.count(len(keys), 'message')} to the relay.",
        "An earlier try may have arrived, so it may arrive twice." if may_double else None,
    )


@emergency.command(short_help="Hand a message over to SMS.", epilog=NOTICE)
@id_argument()
@click.option("--to", multiple=True, required=True, metavar="NUMBER...", help="Phone numbers.")
@click.argument("more", nargs=-1, metavar="")
@click.option("--platform", type=click.Choice(get_args(Platform), False), default="other")
@output.json_option
def sms(key: str, to: tuple[str, ...], more: tuple[str, ...], platform: Platform) -> None:
    """Withdraw a message, and print a link that puts it in a text message. You send that
    yourself. A copy is kept, which `dm emergency send KEY` queues again.
    """
    if more and any(sum(map(str.isdigit, n)) < _SHORTEST_LOOSE_NUMBER for n in (to[-1], *more)):
        raise bad_input(
            f"Is {' '.join((to[-1], *more))} one phone number or several?",
            "Put a number with spaces in quotes, and give a short number its own --to.",
        )
    outbox = open_client(restart=False).emergency
    link, may_arrive_twice = outbox.sms(key, to + more, platform)
    copy = next(each for each in outbox.messages() if each.key == key)
    _report(
        {
            "status": "handed_to_sms",
            "link": link,
            "may_arrive_twice": may_arrive_twice,
            "original": copy.original,
            "text": copy.text,
        },
        "Handed to SMS, and not sent yet. Open this link on a phone, or type the text:",
        f"{link}\n{copy.text}",
        copy.original and _ORIGINALS[copy.original],
        None if copy.original == "arrived" else f"If the SMS fails:\n  dm emergency send {key}",
    )


@emergency.command(short_help="Delete the copy of one handed to SMS.", epilog=NOTICE)
@id_argument()
@output.json_option
def forget(key: str) -> None:
    """Delete the copy of a message that was handed to SMS."""
    open_client().emergency.forget(key)
    _report({"forgotten": key}, "Deleted the copy.")
