"""A store with a policy and a clock, which tells this process of the changes made through it."""

from collections.abc import Callable
from typing import TypeVar

from sendonce.outbox.item_view import ItemView
from sendonce.outbox.ledger import Ledger
from sendonce.outbox.listeners import Listeners, News
from sendonce.rules.policy import Policy
from sendonce.stores import Store, View

T = TypeVar("T")
Clock = Callable[[], float]
Poke = Callable[[], object]


class Queue:
    def __init__(self, store: Store, policy: Policy, clock: Clock | None) -> None:
        self.store = store
        self.policy = policy
        self.clock = clock
        self.listeners = Listeners()
        self.pokes: list[Poke] = []  # Senders and waiters, who need no detail.

    def read(self, fn: Callable[[Ledger], T]) -> T:
        return self.store.read(lambda view: fn(self._ledger(view)))

    def update(self, fn: Callable[[Ledger], T], using: object = None) -> T:
        if using is not None:
            return self._update_within(using, fn)
        result, has_changed = self.commit(fn)
        if has_changed:
            self.tell()
        return result

    def commit(self, fn: Callable[[Ledger], T]) -> tuple[T, bool]:
        """An update's result, and whether it changed items. If so, the caller must call `tell`."""
        news = News()

        def update(view: View) -> tuple[T, bool]:
            ledger = self._ledger(view)
            result = fn(ledger)
            if ledger.changes and self.listeners and not news.is_final:
                self.listeners.line_up(news, ledger.news())
            return result, bool(ledger.changes)

        is_told_later = False
        try:
            result, is_told_later = self.store.update(update)
            return result, is_told_later
        finally:
            if not is_told_later:
                news.items = []
            news.is_final = True
            if not is_told_later:
                self.listeners.tell()  # Others' news may stand behind ours.

    def tell(self, but_for: Poke | None = None) -> None:
        for poke in list(self.pokes):
            if poke != but_for:
                poke()
        self.listeners.tell()

    def _update_within(self, transaction: object, fn: Callable[[Ledger], T]) -> T:
        """The caller's transaction may last, so its news stands in line only from its commit."""

        def update(view: View) -> tuple[T, list[ItemView]]:
            ledger = self._ledger(view)
            return fn(ledger), ledger.news() if self.listeners else []

        def committed(updated: tuple[T, list[ItemView]]) -> None:
            news = News()
            news.is_final = True
            self.listeners.line_up(news, updated[1])
            self.tell()

        return self.store.update_within(transaction, update, committed)[0]

    def _ledger(self, view: View) -> Ledger:
        return Ledger(self.store, view, self.clock() if self.clock else view.now(), self.policy)
