"""Telling listeners of changes, one at a time and in the order of the commits."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from sendonce.logs import log_failure
from sendonce.outbox.item_view import ItemView

Listener = Callable[[ItemView], object]

_all: "weakref.WeakSet[Listeners]" = weakref.WeakSet()


class News:
    """What one update changed. If the update runs again or fails, `items` is replaced."""

    __slots__ = ("is_final", "items")

    def __init__(self) -> None:
        self.items: list[ItemView] = []
        self.is_final = False


class Listeners:
    def __init__(self) -> None:
        self.functions: list[Listener] = []
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._line: deque[tuple[News, list[ItemView]]] = deque()
        self._telling = threading.Lock()
        self.telling_thread: int | None = None

    def __bool__(self) -> bool:
        return bool(self.functions)

    def line_up(self, news: News, items: list[ItemView]) -> None:
        """Called inside the update. Afterwards, a thread that committed later could be quicker."""
        news.items = items
        self._line.append((news, items))

    def tell(self) -> None:
        """What a listener changes is told after it returns."""
        while self._line and self._has_news() and self._telling.acquire(blocking=False):
            try:
                self.telling_thread = threading.get_ident()
                while self._has_news():
                    news, items = self._line.popleft()
                    for item in items if items is news.items else ():
                        self._call_each(item)
            finally:
                self.telling_thread = None
                self._telling.release()

    def _has_news(self) -> bool:
        with suppress(IndexError):  # Another thread may take the last at any moment.
            return self._line[0][0].is_final
        return False

    def _call_each(self, item: ItemView) -> None:
        for listener in list(self.functions):
            try:
                listener(item)
            except Exception as error:
                log_failure("sendonce", f"A listener raised on {item.key}", error)


def _after_fork() -> None:
    """The threads that were telling, or committing, stayed in the parent."""
    for listeners in _all:
        if listeners.telling_thread != threading.get_ident():
            listeners._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
