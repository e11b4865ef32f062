"""A store with a policy and a clock, which tells this process of the changes made through it."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

from sendonce.outbox.item_view import ItemView
from sendonce.outbox.ledger import Ledger
from sendonce.rules.policy import Policy
from sendonce.stores import Store, View

T = TypeVar("T")
Clock = Callable[[], float]
Listener = Callable[[ItemView], object]
Poke = Callable[[], object]
# What an update returned, and what listeners must hear (None if it changed nothing).
Updated = tuple[T, list[ItemView] | None]


class Queue:
    def __init__(self, store: Store, policy: Policy, clock: Clock | None) -> None:
        self.store = store
        self.policy = policy
        self.clock = clock
        self.listeners: list[Listener] = []
        self.pokes: list[Poke] = []  # Senders and waiters, who need no detail.
        self.telling_thread: int | None = None
        self._untold: deque[ItemView] = deque()
        self._telling = threading.Lock()

    def read(self, fn: Callable[[Ledger], T]) -> T:
        return self.store.read(lambda view: fn(self._ledger(view)))

    def update(self, fn: Callable[[Ledger], T], using: object = None) -> T:
        if using is not None:
            return self.store.update_within(using, self.prepare(fn), self.finish)[0]
        return self.finish(self.store.update(self.prepare(fn)))

    def prepare(self, fn: Callable[[Ledger], T]) -> Callable[[View], Updated[T]]:
        """`fn` as a store's update. Its result goes to `finish` after the commit."""

        def update(view: View) -> Updated[T]:
            ledger = self._ledger(view)
            result = fn(ledger)
            if not ledger.changes:
                return result, None
            return result, ledger.news() if self.listeners else []

        return update

    def finish(self, updated: Updated[T], but_for: Poke | None = None) -> T:
        result, news = updated
        if news is not None:
            self.tell(news, but_for)
        return result

    def tell(self, news: Iterable[ItemView], but_for: Poke | None = None) -> None:
        """Listeners are called one at a time. What they change is told after they return."""
        for poke in list(self.pokes):
            if poke != but_for:
                poke()
        self._untold.extend(news)
        while self._untold and self._telling.acquire(blocking=False):
            try:
                self.telling_thread = threading.get_ident()
                while self._untold:
                    self._call_listeners(self._untold.popleft())
            finally:
                self.telling_thread = None
                self._telling.release()

    def _call_listeners(self, item: ItemView) -> None:
        for listener in list(self.listeners):
            try:
                listener(item)
            except Exception:
                import logging  # Slow to import.

                logging.getLogger("sendonce").exception("A listener raised on %s.", item.key)

    def _ledger(self, view: View) -> Ledger:
        return Ledger(self.store, view, self.clock() if self.clock else view.now(), self.policy)
