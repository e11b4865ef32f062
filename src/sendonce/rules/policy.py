"""How hard to try, and when to ask a person."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Literal, Self

from sendonce.errors import InvalidInputError

Duration = float | timedelta
WhenFull = Literal["refuse", "drop_oldest"]

MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# Longer than anyone waits, and short enough that every stamped time is a valid date.
_LONGEST = 36_500 * DAY
# An empty store and its log take up most of this.
MIN_SIZE = 256 * 1024


def seconds(name: str, value: object, *, unlimited: bool = True, zero: bool = False) -> float:
    """A checked duration. `unlimited` allows `math.inf`, and `zero` allows 0."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if (
        isinstance(number, int | float)
        and not isinstance(number, bool)
        and (0 < number <= _LONGEST or (zero and number == 0) or (unlimited and number == math.inf))
    ):
        return float(number)
    least = "from 0" if zero else "above 0"
    no_limit = ", or math.inf for no limit" if unlimited else ""
    raise InvalidInputError(
        f"{name} must be seconds or a timedelta, {least} and up to 100 years{no_limit}; "
        f"got {value!r}."
    )


def count(name: str, value: object, most: float) -> Any:
    if (type(value) is int or value == math.inf) and 1 <= value <= most:
        return value
    limit = "up, or math.inf for no limit" if most == math.inf else f"to {most}"
    raise InvalidInputError(f"{name} must be a whole number from 1 {limit}; got {value!r}.")


def _flag(name: str, value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise InvalidInputError(f"{name} must be True or False; got {value!r}.")


def room_within(max_size: float) -> float:
    """What items may take. The rest is for SQLite's log, and for what sending adds to the rows."""
    return max_size - min(max_size / 4, 16 * 1024 * 1024)


def _max_size(value: object) -> float:
    if isinstance(value, int | float) and value >= MIN_SIZE:
        return value
    raise InvalidInputError(
        f"max_size must be a number of bytes from {MIN_SIZE:,} up, which is the least that holds "
        f"an item, or math.inf for no limit; got {value!r}."
    )


def _when_full(value: object) -> object:
    if value in ("refuse", "drop_oldest"):
        return value
    raise InvalidInputError(f'when_full must be "refuse" or "drop_oldest"; got {value!r}.')


def _delays(values: object) -> tuple[float, ...]:
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        delays = tuple(seconds("Each of retry_delays", each, unlimited=False) for each in values)
        if delays:
            return delays
    raise InvalidInputError(f"retry_delays must list at least one duration; got {values!r}.")


@dataclass(frozen=True, init=False)
class Policy:
    """How hard an outbox tries, and when it asks a person.

    Durations go in as seconds or a `timedelta`, and read back as seconds. No limit is `math.inf`.

    Args:
        max_attempts: After this many answers of "not now", an item is stuck.
        count_unanswered: An attempt also counts if it got no answer, or met a rate limit.
        retry_delays: The wait after each failure. The last one repeats.
        attempt_timeout: How long an attempt may take. It doubles after each timeout.
        give_up_after: An item that has been tried this long without any answer is stuck.
        confirm_after: An item of this age needs confirmation before it is sent.
        strict_order: An item that needs a person holds up its lane.
        claim_timeout: After this long, another sender may take over a silent sender's items.
        concurrency: How many requests a sender has in flight to each destination.
        keep_sent: How long a sent item and its answer, or a dropped item, are kept.
        expire_after: An item that is still unsent at this age is dropped.
        max_size: A cap in bytes on the store's files. Sent items make way first.
        when_full: What `add` does at the cap: "refuse" raises `OutboxFullError`, and "drop_oldest"
            drops unsent items.
    """

    max_attempts: float
    count_unanswered: bool
    retry_delays: tuple[float, ...]
    attempt_timeout: float
    give_up_after: float
    confirm_after: float
    strict_order: bool
    claim_timeout: float
    concurrency: int
    keep_sent: float
    expire_after: float
    max_size: float
    when_full: WhenFull
    judges_age: ClassVar[bool] = True  # See `UnknownPolicy`.

    def __init__(
        self,
        *,
        max_attempts: float = 20,
        count_unanswered: bool = False,
        retry_delays: Iterable[Duration] = (1, 5, 15, 30, 60, 120, 300),
        attempt_timeout: Duration = 2 * MINUTE,
        give_up_after: Duration = DAY,
        confirm_after: Duration = 30 * DAY,
        strict_order: bool = True,
        claim_timeout: Duration = 30,
        concurrency: int = 64,
        keep_sent: Duration = 7 * DAY,
        expire_after: Duration = math.inf,
        max_size: float = math.inf,
        when_full: WhenFull = "refuse",
    ) -> None:
        vars(self).update(
            max_attempts=count("max_attempts", max_attempts, math.inf),
            count_unanswered=_flag("count_unanswered", count_unanswered),
            retry_delays=_delays(retry_delays),
            attempt_timeout=seconds("attempt_timeout", attempt_timeout, unlimited=False),
            give_up_after=seconds("give_up_after", give_up_after),
            confirm_after=seconds("confirm_after", confirm_after),
            strict_order=_flag("strict_order", strict_order),
            claim_timeout=seconds("claim_timeout", claim_timeout, unlimited=False),
            concurrency=count("concurrency", concurrency, 1000),
            keep_sent=seconds("keep_sent", keep_sent, zero=True),
            expire_after=seconds("expire_after", expire_after),
            max_size=_max_size(max_size),
            when_full=_when_full(when_full),
        )

    @classmethod
    def interactive(cls, **changes: Any) -> Self:
        """For a person who is watching, and would rather hear of a failure soon.

        `changes` are any of the arguments of `Policy`.
        """
        preset: dict[str, Any] = {
            "max_attempts": 5,
            "count_unanswered": True,
            "retry_delays": (1, 2, 4, 8),
            "attempt_timeout": 30,
        }
        return cls(**preset | changes)

    @classmethod
    def unattended(cls, **changes: Any) -> Self:
        """For a program that nobody watches: it never gives up, and never asks about age.

        `changes` are any of the arguments of `Policy`.
        """
        preset: dict[str, Any] = {
            "max_attempts": math.inf,
            "retry_delays": (1, 2, 4, 8, 16, 32, 60),
            "give_up_after": math.inf,
            "confirm_after": math.inf,
        }
        return cls(**preset | changes)


class UnknownPolicy(Policy):
    """For looking into another program's outbox. An item is too old if its senders found it so."""

    judges_age = False

    def __init__(self) -> None:
        super().__init__(confirm_after=math.inf)
