"""Options and arguments that several commands take."""

import math
from collections.abc import Callable
from typing import Any

import click

_Command = Callable[..., None]


class Seconds(click.ParamType[float]):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: Any) -> float:
        seconds: float = click.FLOAT.convert(value, param, ctx)
        if not seconds >= 0:
            self.fail(f"{value} is not a number of seconds.", param, ctx)
        return seconds


wait_option = click.option(
    "--wait",
    type=Seconds(),
    is_flag=False,
    flag_value=math.inf,
    metavar="[SECONDS]",
    help="Wait for the server's answer, at most this long.",
)


def key_argument(name: str = "key", *, required: bool = True) -> Callable[[_Command], _Command]:
    """Keys that a command makes are UUIDs, in which letter case means nothing."""
    return click.argument(name, type=lambda key: key.strip().lower(), required=required)
