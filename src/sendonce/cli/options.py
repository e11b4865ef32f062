"""Options and arguments that several commands take."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import click

_Command = Callable[..., None]


class Seconds(click.ParamType[float]):
    """A number of seconds, or a duration with units."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: Any) -> float:
        with suppress(ValueError):
            if float(value) >= 0:
                return float(value)
        from sendonce.cli.times import parse_duration

        try:
            seconds = math.inf if value.lower() == "forever" else parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if seconds is None:
            wrong = f"{value!r:.60} is not a number of seconds, or a duration such as 10m or 1h30m."
            self.fail(wrong, param, ctx)
        return seconds


class Time(click.ParamType[datetime | timedelta]):
    """A time with its zone, or a duration from now."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: Any) -> datetime | timedelta:
        from sendonce.cli.times import parse_time

        try:
            return parse_time(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


wait_option = click.option(
    "--wait",
    type=Seconds(),
    is_flag=False,
    flag_value=math.inf,
    metavar="[DURATION]",
    help="Wait for the server's answer, at most this long.",
)
timeout_option = click.option(
    "--timeout", type=Seconds(), default=math.inf, help="Wait at most this long."
)


def key_argument(
    name: str = "key", *, required: bool = True, convert: Callable[[str], str] = str.strip
) -> Callable[[_Command], _Command]:
    return click.argument(name, type=convert, required=required)
