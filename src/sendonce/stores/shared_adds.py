"""Lets threads that add at the same moment share one operation of the store.

They would share a commit anyway. But an add without `decide` runs none of its caller's code, so one
thread can also run the statements for all of them, which is several times quicker.
"""

import threading
from collections.abc import Callable, Sequence

from sendonce.db.base import CommitUnknownError, Failure
from sendonce.stores.base import Addition, Context, Snapshot

_Results = list[Snapshot | Failure]


class _Group:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.additions: list[Addition] = []
        self.members: list[threading.Lock] = []  # Each thread holds one until it has its result.
        self.leader = threading.Lock()
        self.results: _Results | None = None


class SharedAdds:
    """Not for the main thread, where a signal handler could raise in the middle of others' adds."""

    def __init__(self, add: Callable[[Context, Sequence[Addition]], _Results]) -> None:
        self._add = add
        self._joining = threading.Lock()
        self._adding = threading.Lock()
        self._open: _Group | None = None
        self._last_members: list[threading.Lock] = []

    def add(self, context: Context, addition: Addition) -> Snapshot | Failure:
        with (member := threading.Lock()):
            with self._joining:
                if self._open is None or self._open.context is not context:
                    self._open = _Group(context)
                group, place = self._open, len(self._open.additions)
                group.additions.append(addition)
                group.members.append(member)
            with group.leader:
                if group.results is None:
                    self._lead(group)
        assert group.results is not None
        return group.results[place]

    def _lead(self, group: _Group) -> None:
        with self._adding:  # While the group before it commits, this one fills up.
            # So it does while that group's threads wake, as they often have more to add.
            for member in reversed(self._last_members):
                with member:
                    pass
            self._last_members = group.members
            with self._joining:
                if self._open is group:
                    self._open = None
            # This stands if the thread is killed, as gevent can do.
            unknown = CommitUnknownError("The thread that was storing this item was interrupted.")
            group.results = [Failure(unknown)] * len(group.additions)
            try:
                group.results = self._add(group.context, group.additions)
            except Exception as error:
                group.results = [Failure(error)] * len(group.additions)
