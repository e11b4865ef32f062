"""What a person sees."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from sendonce.errors import NotFoundError
from sendonce.outbox.bodies import read_parts
from sendonce.rules.item import Answer, Item, Outage, StuckReason
from sendonce.rules.policy import Policy
from sendonce.rules.status import Question, Status, is_running, question_for, status_of
from sendonce.stores import Store

Surroundings = tuple[str | None, Outage | None]


class FlushReport(msgspec.Struct, frozen=True):
    """How many this flush sent, and what is left of that owner's items."""

    sent: int
    waiting: int
    sending: int
    stuck: int
    needs_confirmation: int
    # Seconds until a delay ends or another sender's claim may lapse; None if there is neither.
    next_check_in: float | None


def _date(time: float | None) -> datetime | None:
    return None if time is None else datetime.fromtimestamp(time, UTC)


class Content:
    """What was added. Each read gives a fresh copy."""

    def __init__(self, item: Item, store: Store) -> None:
        self._item = item
        self._store = store
        self.key = item.key
        self.kind = item.kind
        self.owner = item.owner
        self.lane = item.lane

    @property
    def payload(self) -> Any:
        """None for a file, and once the item is sent."""
        if self.is_file or self._item.state == "sent":
            return None
        return msgspec.json.decode(b"".join(read_parts(self._store, self._item)))

    @property
    def is_file(self) -> bool:
        return self._item.content_type is not None

    @property
    def content_type(self) -> str:
        return self._item.content_type or "application/json"

    @property
    def size(self) -> int:
        """Of the body, in bytes."""
        return self._item.size

    @property
    def headers(self) -> dict[str, str]:
        return dict(self._item.headers or ())

    @property
    def written_at(self) -> datetime:
        return datetime.fromtimestamp(self._item.written_at, UTC)


class ItemView(Content):
    """An item as it stood at one moment. Only a listener ever sees the status `removed`."""

    def __init__(
        self,
        item: Item,
        store: Store,
        now: float,
        policy: Policy,
        surroundings: Callable[[], Surroundings],
    ) -> None:
        super().__init__(item, store)
        self._now = now
        self._policy = policy
        self.status: Status | Literal["removed"] = status_of(item, now, policy)
        self._surroundings = surroundings

    @property
    def touched(self) -> bool:
        """An attempt may have left the device."""
        return self._item.touched

    @property
    def held(self) -> bool:
        return self._item.held

    @property
    def last_error(self) -> str | None:
        return self._item.error

    @property
    def waits_behind(self) -> str | None:
        """The key of the item that has the turn in its lane."""
        return self._surroundings()[0]

    @property
    def _outage(self) -> Outage | None:
        return self._surroundings()[1] if self.status in ("waiting", "sending") else None

    @property
    def payload(self) -> Any:
        """None for a file, and once the item is sent."""
        try:
            return super().payload
        except NotFoundError:
            return None

    @property
    def reason(self) -> StuckReason | Question | None:
        """Why it is stuck, or why it needs confirmation."""
        if self.status == "needs_confirmation":
            return question_for(self._item, self._now, self._policy)
        return self._item.stuck_reason

    @property
    def stuck_reason(self) -> StuckReason | None:
        """Also set on a stuck item that has since come to need confirmation."""
        return self._item.stuck_reason

    @property
    def attempts(self) -> int:
        """Those that count toward `max_attempts`."""
        return self._item.tries.counted

    @property
    def next_try_at(self) -> datetime | None:
        """When the pause that it is in ends."""
        outage = self._outage
        pauses = (self._item.delay, outage and outage.probe)
        ends = [pause.ends_at for pause in pauses if pause and is_running(pause, self._now)]
        return _date(max(ends, default=None)) if self.status == "waiting" else None

    @property
    def offline_cause(self) -> str | None:
        return outage.cause if (outage := self._outage) else None

    @property
    def offline_since(self) -> datetime | None:
        return _date(outage.since if (outage := self._outage) else None)

    @property
    def ask_by(self) -> datetime | None:
        return _date(self._item.ask_by)

    @property
    def sent_at(self) -> datetime | None:
        return _date(self._item.sent_at)

    @property
    def answer(self) -> Answer | None:
        """The server's answer: to a sent item, or the refusal that made it stuck."""
        return self._item.answer

    def __repr__(self) -> str:
        return f"<item {self.key} {self.kind!r} {self.status}>"
