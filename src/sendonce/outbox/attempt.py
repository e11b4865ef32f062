"""What a `send` function is given, and what a richer transport can offer."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from sendonce.outbox.bodies import read_parts
from sendonce.outbox.item_view import Content
from sendonce.rules.item import Item
from sendonce.rules.outcome import Outcome
from sendonce.stores import Store

# After an attempt that may still be running, this many answers can be a bare "still running".
_ANSWERS_IN_DOUBT = 5


class Attempt(Content):
    """One try at one item. `timeout` is how many seconds it may take."""

    def __init__(self, item: Item, store: Store, timeout: float) -> None:
        super().__init__(item, store)
        self.timeout = timeout
        self._on_cancel: list[Callable[[], object]] = []

    @property
    def cancelled(self) -> threading.Event:
        """Set when the sender gives up on this attempt."""
        # Made on demand, as most attempts never look. setdefault is atomic.
        event: threading.Event = vars(self).setdefault("_cancelled", threading.Event())
        return event

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Call this, at least once, if the sender gives up on the attempt."""
        self._on_cancel.append(callback)
        if self.cancelled.is_set():
            callback()

    def cancel(self) -> None:
        self.cancelled.set()
        for callback in self._on_cancel:
            with suppress(Exception):
                callback()

    @property
    def body(self) -> bytes:
        """The payload as JSON, or the whole file."""
        return self._item.body or b"".join(self.chunks())

    def chunks(self) -> Iterator[bytes]:
        """The body, a piece at a time."""
        return read_parts(self._store, self._item)

    @property
    def may_be_running(self) -> bool:
        """The server may still be at work on an earlier attempt."""
        tries = self._item.tries
        if tries.answers_since_doubt is None:
            return self._item.key_given and tries.failures < _ANSWERS_IN_DOUBT
        return tries.answers_since_doubt < _ANSWERS_IN_DOUBT


Shorthand = Literal[
    "sent", "retry", "busy", "conflict", "refused", "no_answer", "offline", "postponed"
]
Send = Callable[[Attempt], Outcome | Shorthand | Awaitable[Outcome | Shorthand]]


class BatchLimit(NamedTuple):
    items: int
    size: int  # Of all the bodies, in bytes.


class Transport(ABC):
    """A `send` that also knows its server. It is called from many threads at once."""

    can_send_async = False

    @abstractmethod
    def __call__(self, attempt: Attempt) -> Outcome: ...

    async def send_async(self, attempt: Attempt) -> Outcome:
        """The same, for an item with a small body. It must never block: the sender would too."""
        raise NotImplementedError

    def check(self, kind: str) -> None:  # noqa: B027 (optional)
        """Raise `InvalidInputError` for a kind that could never be sent."""

    def key_lifetime_for(self, kind: str) -> float | None:
        """For how many seconds the server remembers a key; None if for ever."""
        return None

    def batch_limit(self, destination: str) -> BatchLimit | None:
        """What `send_batch` can take now; None if this server takes no batches."""
        return None

    def send_batch(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        """An outcome for each. A lane goes in order, and stops at the first that is not sent."""
        raise NotImplementedError
