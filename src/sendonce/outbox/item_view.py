"""What a person sees."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, get_args

import msgspec
from msgspec.structs import replace

from sendonce.errors import InvalidInputError, NotFoundError
from sendonce.protocol.target import origin_of
from sendonce.rules import actions
from sendonce.rules.actions import Result
from sendonce.rules.destinations import Pause
from sendonce.rules.item import Answer, DropReason, StuckReason
from sendonce.rules.outcome import PauseReason
from sendonce.rules.policy import Policy
from sendonce.rules.status import (
    Question,
    Status,
    ages_from,
    expiry_of,
    is_running,
    question_for,
    running_delay,
    status_of,
)
from sendonce.stores.base import Snapshot, Store
from sendonce.stores.bodies import read_parts
from sendonce.stores.content import Content

WaitsFor = Literal["not_before", "bundle", "lane", "retry", "sender"]
ActionName = Literal["cancel", "edit", "withdraw", "approve", "retry", "discard"]


class FlushReport(msgspec.Struct, frozen=True):
    """What a flush did, and what is left of the items that it was for.

    Attributes:
        sent: How many this flush sent.
        waiting, sending, stuck, needs_confirmation: How many are left with each status.
        next_check_in: Seconds until another flush is worthwhile; None if time will not help.
        other_owners: How many unsent items other owners have. `all_owners=True` sends those too.
        unknown_destinations: Names for which items are waiting, and that `send` lacks. None among
            them stands for items that were added without `to=`.
    """

    sent: int
    waiting: int
    sending: int
    stuck: int
    needs_confirmation: int
    next_check_in: float | None
    other_owners: int = 0
    unknown_destinations: tuple[str | None, ...] = ()


def _date(time: float | None) -> datetime | None:
    return None if time is None else datetime.fromtimestamp(time, UTC)


class ItemView(Content):
    """An item as it stood at one moment. Only reading a large `payload` touches the store."""

    def __init__(self, snapshot: Snapshot, store: Store, policy: Policy) -> None:
        super().__init__(snapshot.item, store)
        self._snapshot = snapshot
        self._policy = policy

    @property
    def status(self) -> Status | Literal["removed"]:
        """Only a listener ever sees `removed`."""
        if self._snapshot.is_removed:
            return "removed"
        return status_of(self._item, self._snapshot.now, self._policy)

    @property
    def reason(self) -> StuckReason | Question | DropReason | None:
        """Why it is stuck, needs confirmation, or was dropped."""
        if self.status == "needs_confirmation":
            return question_for(self._item, self._snapshot.now, self._policy)
        return self._item.drop_reason or self._item.stuck_reason

    @property
    def stuck_reason(self) -> StuckReason | None:
        """Also set on a stuck item that has since come to need confirmation."""
        return self._item.stuck_reason

    @property
    def waits_for(self) -> PauseReason | WaitsFor | None:
        """Why it is waiting; None if it has another status.

        `offline`, `rate_limit` and `credentials` are pauses of its destination: see `pause_cause`.
        `lane` is an earlier item, `waits_behind`. `retry` is the delay after its own failure,
        `last_error`. `not_before` is the time that it was added for, and `bundle` is the wait for
        its bundle to fill. `sender` means that it goes as soon as a sender has room for it.
        """
        if self.status != "waiting":
            return None
        if (delay := running_delay(self._item, self._snapshot.now)) and delay != self._item.delay:
            return "not_before"
        if self._pause:
            return self._pause.reason
        if self._snapshot.is_lingering:
            return "bundle"
        if self.waits_behind:
            return "lane"
        return "retry" if is_running(self._item.delay, self._snapshot.now) else "sender"

    @property
    def waits_behind(self) -> str | None:
        """The key of the item at the head of its lane, if that is another."""
        return self._snapshot.waits_behind

    @property
    def pause_cause(self) -> str | None:
        """The error for which its destination is paused."""
        return self._pause.cause if self._pause else None

    @property
    def offline_cause(self) -> str | None:
        """Why no connection opens to its destination."""
        return self._pause.cause if self._pause and self._pause.reason == "offline" else None

    @property
    def offline_since(self) -> datetime | None:
        """Since when no connection has opened to its destination."""
        return _date(self._pause.since if self._pause and self.offline_cause else None)

    @property
    def next_try_at(self) -> datetime | None:
        """When its own delay or `not_before`, and the pause of its destination, will have ended."""
        delays = (running_delay(self._item, self._snapshot.now), self._pause and self._pause.delay)
        ends = [each.ends_at for each in delays if each and is_running(each, self._snapshot.now)]
        return _date(max(ends, default=None)) if self.status == "waiting" else None

    @property
    def touched(self) -> bool:
        """An attempt may have left the device."""
        return self._item.touched

    @property
    def held(self) -> bool:
        """`decide` held it, and nobody has approved it yet."""
        return self._item.held

    @property
    def attempts(self) -> int:
        """How many attempts count toward `max_attempts`."""
        return self._item.tries.counted

    @property
    def last_error(self) -> str | None:
        """What went wrong at its last attempt, in the server's words where it gave any."""
        return self._item.error

    @property
    def payload(self) -> Any:
        """None for a file or a form, once it is sent or dropped, and if it is unreadable.

        A value that it still needs from an earlier answer stands in it as a `Ref`.
        """
        try:
            return super().payload
        except (NotFoundError, ValueError):
            return None

    @property
    def ask_by(self) -> datetime | None:
        """When its `ask_after` runs out."""
        return _date(self._item.ask_by)

    @property
    def not_before(self) -> datetime | None:
        """The earliest time at which it may go."""
        return _date(self._item.not_before)

    @property
    def expires_at(self) -> datetime | None:
        """When it is dropped, if it is still unsent."""
        return _date(expiry_of(self._item))

    @property
    def replaces(self) -> str | None:
        """The name that it was added with, under which a later item can replace it."""
        return self._item.replaces

    @property
    def withdrawing(self) -> bool:
        """`withdraw` was called for it, and the server has not told yet whether it has arrived."""
        return self._item.withdrawing

    @property
    def dropped_at(self) -> datetime | None:
        """When it was dropped. `reason` says why."""
        return _date(self._item.dropped_at)

    @property
    def sent_at(self) -> datetime | None:
        """When the server's confirmation was recorded."""
        return _date(self._item.sent_at)

    @property
    def answer(self) -> Answer | None:
        """The server's answer: to a sent item, or the refusal that made it stuck."""
        return self._item.answer

    @property
    def position(self) -> int:
        """Its place in the order of adding. `items(after=)` goes on from there."""
        return self._item.id

    @property
    def origin(self) -> str | None:
        """The server that its kind names, such as "https://example.com"."""
        return origin_of(self._item.kind) or None

    @property
    def age(self) -> float:
        """Seconds since it was written, or since its `not_before`. It is 0 until then."""
        return max(0.0, self._snapshot.now - ages_from(self._item))

    @property
    def trace_id(self) -> str | None:
        """The OpenTelemetry trace in which it was added, in hexadecimal."""
        return self._item.trace["traceparent"].split("-")[1] if self._item.trace else None

    def excerpt(self, size: int) -> bytes:
        """The first `size` bytes of its body, also of a file or a form. Empty once it has ended."""
        start = b""
        with suppress(NotFoundError):
            for part in read_parts(self._store, self._item):
                if len(start := start + part) >= size:
                    break
        return start[:size]

    def preview(self, action: ActionName) -> Result:
        """What the `action` of this name would have returned at that moment. Nothing is changed."""
        if action not in get_args(ActionName):
            raise InvalidInputError(f"There is no action named {action!r:.40}.")
        rule = partial(actions.edit, self._item) if action == "edit" else getattr(actions, action)
        result: Result = rule(self._item, self._snapshot.now, self._policy, "")[1]
        return replace(result, key=self.key)

    @property
    def _pause(self) -> Pause | None:
        return self._snapshot.pause if self.status in ("waiting", "sending") else None

    def __repr__(self) -> str:
        return f"<item {self.key} {self.kind!r} {self.status}>"
