"""The outbox, as a program calls it."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Self, Unpack

from sendonce.db import Database
from sendonce.db.opening import Location
from sendonce.errors import InvalidInputError, MisuseError, NotFoundError
from sendonce.outbox import adding, listing, upkeep
from sendonce.outbox.adding import FileSource, LaneOf
from sendonce.outbox.attempt import Send, Transport
from sendonce.outbox.item_view import FlushReport, ItemView
from sendonce.outbox.keys import new_key
from sendonce.outbox.ledger import Ledger
from sendonce.outbox.listeners import Listener
from sendonce.outbox.new_items import (
    AddOptions,
    blank_item,
    checked_name,
    checked_owner,
    is_key,
    with_payload,
)
from sendonce.outbox.queue import Clock, Queue
from sendonce.rules import actions
from sendonce.rules.actions import Action, Result
from sendonce.rules.item import Item
from sendonce.rules.policy import Duration, Policy, seconds
from sendonce.rules.status import Status
from sendonce.stores import Store, open_store

if TYPE_CHECKING:
    import asyncio

    from sendonce.outbox.sender import Sender

# How often `wait` looks for what another process has done.
WAIT_POLL_SECONDS = 0.03


class Outbox:
    """Keeps items until the server has them. Safe to share among threads and processes.

    `store` is a path, a database or a `Store`. `send` is an `Http`, or any function, sync or
    async, from an `Attempt` to an `Outcome`; without it the outbox only queues. `clock` stands in
    for the store's clock, in tests.
    """

    def __init__(
        self,
        store: Location | Database | Store,
        send: Send | None = None,
        policy: Policy = Policy(),
        *,
        clock: Clock | None = None,
    ) -> None:
        if not isinstance(policy, Policy):
            raise InvalidInputError(f"policy must be a Policy; got {type(policy).__name__}.")
        if send is not None and not callable(send):
            raise InvalidInputError("send must be a function, or a transport such as Http(url).")
        self._owns_store = not isinstance(store, Store | Database)
        self.store = store if isinstance(store, Store) else open_store(store)
        self.policy = policy
        self._send = send
        self._check_kind = lru_cache(256)(send.check) if isinstance(send, Transport) else None
        self._queue = Queue(self.store, policy, clock)

    def add(self, kind: str, payload: object, **options: Unpack[AddOptions]) -> ItemView:
        """Store one item. It is on disk when this returns; if this raises, nothing was stored."""
        item, large_body = with_payload(self._blank(kind, options), payload)
        return adding.add(self._queue, item, large_body, options)

    def add_many(
        self,
        kind: str,
        payloads: Iterable[object],
        *,
        lane: str | LaneOf | None = None,
        owner: str | None = None,
        using: object = None,
    ) -> int:
        """Store an item for each payload, all or none, and return how many."""
        blank = self._blank(kind, {"owner": owner, "lane": None if callable(lane) else lane})
        lane_of = lane if callable(lane) else None
        return adding.add_many(self._queue, blank, payloads, lane_of, using)

    def add_file(
        self,
        kind: str,
        source: FileSource,
        *,
        content_type: str = "application/octet-stream",
        **options: Unpack[AddOptions],
    ) -> ItemView:
        """Store a copy of a file or bytes, to be sent as the raw body."""
        blank = self._blank(kind, options)
        return adding.add_file(self._queue, blank, source, content_type, options)

    def get(self, key: str, *, owner: str | None = None) -> ItemView | None:
        """`owner` is needed only for a key that was given to `add`."""

        def show(ledger: Ledger) -> ItemView | None:
            item = _find(ledger, key, owner)
            return None if item is None else ledger.show(item)

        return self._queue.read(show)

    def items(
        self, status: Status | None = None, lane: str | None = None, owner: str | None = None
    ) -> Iterator[ItemView]:
        """Items in the order added, read as you go. A filter that is left out lets all through."""
        lane = None if lane is None else checked_name("lane", lane)
        return listing.items(self._queue, status, lane, checked_owner(owner))

    def counts(self, owner: str | None = None) -> dict[Status, int]:
        """How many items have each status, of all owners or of one."""
        return self._queue.read(partial(listing.counts, owner=checked_owner(owner)))

    def cancel(self, key: str, *, owner: str | None = None) -> Result:
        """Remove an item that is certain never to have left."""
        return self._act(actions.cancel, [key], owner)[0]

    def approve(self, key: str, *, owner: str | None = None) -> Result:
        """Let an item that needs confirmation go."""
        return self._act(actions.approve, [key], owner)[0]

    def approve_many(self, keys: Iterable[str], *, owner: str | None = None) -> list[Result]:
        """Approve in one update, so that no later item of a lane can overtake an earlier one."""
        return self._act(actions.approve, _several(keys), owner)

    def retry(self, key: str, *, owner: str | None = None) -> Result:
        """Give a stuck item fresh attempts."""
        return self._act(actions.retry, [key], owner)[0]

    def retry_many(self, keys: Iterable[str], *, owner: str | None = None) -> list[Result]:
        """Retry in one update."""
        return self._act(actions.retry, _several(keys), owner)

    def discard(self, key: str, *, owner: str | None = None) -> Result:
        """Remove an item that is not in flight, though it may have arrived."""
        return self._act(actions.discard, [key], owner)[0]

    def flush(self, owner: str | None = None) -> FlushReport:
        """Send all that is due of this owner's items, or of the ownerless ones."""
        return self._sender(owner).flush()

    @contextmanager
    def running(
        self, owner: str | None = None, *, poll_every: Duration | None = None
    ) -> Iterator[Self]:
        """Keep sending in the background until the block ends.

        `poll_every` is how often to look for another process's writes; see also `refresh`.
        """
        sender = self._sender(owner)
        thread = sender.in_background(poll_every)
        try:
            yield self
        finally:
            sender.stop()
            thread.join()

    def refresh(self) -> None:
        """Have running senders look now for what another process has written."""
        self._queue.tell()

    def wake(self) -> None:
        """Try now: end all pauses but those that a server asked for."""
        self._queue.update(upkeep.cut_pauses_short)
        self._queue.tell()

    def wait(
        self, key: str, timeout: Duration | None = None, *, owner: str | None = None
    ) -> ItemView:
        """The item once it is sent or needs a person, or as it stands when the time is up."""
        if self._queue.listeners.telling_thread == threading.get_ident():
            raise MisuseError("A listener cannot wait: it would hold up the sender.")
        deadline = self._deadline(timeout)
        changed = threading.Event()
        self._queue.pokes.append(changed.set)
        try:
            while (item := self._look(key, owner, deadline)) is None:
                changed.wait(WAIT_POLL_SECONDS)
                changed.clear()
            return item
        finally:
            self._queue.pokes.remove(changed.set)

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Hear of each change made through this outbox. Returns a function that ends that."""
        if not callable(listener):
            raise InvalidInputError(f"A listener is a function; got {type(listener).__name__}.")
        self._queue.listeners.functions.append(listener)

        def unsubscribe() -> None:
            with suppress(ValueError):
                self._queue.listeners.functions.remove(listener)

        return unsubscribe

    def close(self) -> None:
        """Close the store, if this outbox opened it."""
        if self._owns_store:
            self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _blank(self, kind: str, options: AddOptions) -> Item:
        blank = blank_item(kind, options, (self._queue.clock or time.time)(), self.policy)
        if self._check_kind is not None:
            self._check_kind(blank.kind)
        return blank

    def _act(self, action: Action, keys: list[str], owner: str | None) -> list[Result]:
        def act(ledger: Ledger, key: str) -> Result:
            item = _find(ledger, key, owner)
            if item is None:
                return Result(False, key, reason="not_found")
            after, result = action(item, ledger.now, ledger.policy, new_key())
            if result.ok:
                ledger.save([(item, after)])
            return result

        return self._queue.update(lambda ledger: [act(ledger, key) for key in keys])

    def _sender(
        self, owner: str | None, loop: "asyncio.AbstractEventLoop | None" = None
    ) -> "Sender":
        # Loaded here, so that a program which only queues starts sooner.
        from sendonce.outbox.function_transport import FunctionTransport
        from sendonce.outbox.sender import Sender

        send = self._send
        if send is None:
            raise InvalidInputError("This outbox only queues. To send, give it send=Http(url).")
        transport = send if isinstance(send, Transport) else FunctionTransport(send, loop)
        return Sender(self._queue, transport, checked_owner(owner))

    @staticmethod
    def _deadline(timeout: Duration | None) -> float:
        return (
            math.inf
            if timeout is None
            else time.monotonic() + seconds("timeout", timeout, zero=True)
        )

    def _look(self, key: str, owner: str | None, deadline: float) -> ItemView | None:
        """The item if the wait for it is over."""
        item = self.get(key, owner=owner)
        if item is None:
            raise NotFoundError(f"The outbox holds no item {key!r:.140}.")
        is_over = item.status not in ("waiting", "sending") or time.monotonic() >= deadline
        return item if is_over else None


def _several(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str) or not isinstance(keys, Iterable):
        raise InvalidInputError(f"Expected several keys; got {type(keys).__name__}.")
    return list(keys)


def _find(ledger: Ledger, key: str, owner: str | None) -> Item | None:
    if not isinstance(key, str):
        raise InvalidInputError(f"Expected an item's key, a string; got {type(key).__name__}.")
    return ledger.find(key, checked_owner(owner)) if is_key(key) else None
