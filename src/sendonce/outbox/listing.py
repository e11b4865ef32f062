"""Finding and counting items by what a person sees, without reading the whole backlog."""

import heapq
import math
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import get_args

from sendonce.errors import InvalidInputError
from sendonce.outbox.item_view import ItemView
from sendonce.outbox.ledger import PAGE, Ledger
from sendonce.outbox.queue import Queue
from sendonce.rules.item import Item, State
from sendonce.rules.lanes import Place
from sendonce.rules.status import MAX_AHEAD, Status, status_of
from sendonce.stores.indexes import Index
from sendonce.stores.interface import Position

STATUSES: tuple[Status, ...] = get_args(Status)

# The stored states behind each status.
_STATES: dict[Status | None, tuple[State, ...]] = {
    None: ("waiting", "sending", "stuck", "sent"),
    "waiting": ("waiting", "sending"),
    "sending": ("sending",),
    "sent": ("sent",),
    "stuck": ("stuck",),
    "needs_confirmation": ("waiting", "sending", "stuck"),
}
# Up to this many, it is quicker to gather and sort items than to pass over all the others.
_FEW = 1000
_by_id = attrgetter("id")


def counts(ledger: Ledger, owner: str | None) -> dict[Status, int]:
    """The stored tallies, corrected for the items whose status is not their state."""
    totals = dict.fromkeys(STATUSES, 0)
    for (_, state), number in ledger.view.tallies(owner).items():
        totals[state] += number  # type: ignore[index]
    for item in _doubtful(ledger):
        if owner in (None, item.owner or ""):
            totals[item.state] -= 1
            totals[status_of(item, ledger.now, ledger.policy)] += 1
    return totals


def unsent_of(ledger: Ledger, owner: str) -> list[Item]:
    """In the order of adding. Each lane's sent items are skipped without being read."""
    found: list[Item] = []
    after: Position = ()
    while first := ledger.view.scan("lane", [(owner,)], 1, after):
        after = (first[0].lane or "",)
        found += ledger.walk("lane", (owner, *after), (Place.DONE,))
    return sorted(found, key=_by_id)


def items(
    queue: Queue, status: Status | None, lane: str | None, owner: str | None
) -> Iterator[ItemView]:
    """In the order of adding, read a page at a time."""
    if status is not None and status not in STATUSES:
        raise InvalidInputError(f"status must be one of {', '.join(STATUSES)}; got {status!r}.")

    def matches(ledger: Ledger, item: Item) -> bool:
        return (
            lane in (None, item.lane)
            and owner in (None, item.owner)
            and status in (None, status_of(item, ledger.now, ledger.policy))
        )

    def read_page(last_id: int, ledger: Ledger) -> tuple[list[ItemView], int | None]:
        candidates, is_all = _candidates(ledger, status, lane, owner, last_id)
        shown = [ledger.show(item) for item in candidates if matches(ledger, item)]
        return shown, None if is_all else candidates[-1].id

    def pages() -> Iterator[list[ItemView]]:
        last_id: int | None = 0
        while last_id is not None:
            shown, last_id = queue.read(partial(read_page, last_id))
            yield shown

    return chain.from_iterable(pages())


def _candidates(
    ledger: Ledger, status: Status | None, lane: str | None, owner: str | None, last_id: int
) -> tuple[list[Item], bool]:
    """The next items that may match, in order, and whether there are no more."""
    if lane is not None:
        owners = {owner} if owner else {whose for whose, _ in ledger.view.tallies()}
        places = [
            place
            for place in range(Place.ASIDE + 1)
            if status is None or (place == Place.DONE) == (status == "sent")
        ]
        prefixes: list[Position] = [(whose, lane, place) for whose in owners for place in places]
        return _merged(ledger, "lane", prefixes, last_id)
    if last_id == 0 and (few := _few(ledger, status, owner)) is not None:
        return few, True
    return _merged(ledger, "state", [(state,) for state in _STATES[status]], last_id)


def _few(ledger: Ledger, status: Status | None, owner: str | None) -> list[Item] | None:
    if owner is not None and sum(ledger.view.tallies(owner).values()) <= _FEW:
        return sorted(ledger.walk("lane", (owner,)), key=_by_id)
    if status == "needs_confirmation":
        doubtful = list(islice(_doubtful(ledger), _FEW + 1))
        if len(doubtful) <= _FEW:
            return sorted(doubtful, key=_by_id)
    return None


def _merged(
    ledger: Ledger, index: Index, prefixes: list[Position], last_id: int
) -> tuple[list[Item], bool]:
    page = heapq.nsmallest(PAGE, ledger.view.scan(index, prefixes, PAGE, (last_id,)), key=_by_id)
    return page, len(page) < PAGE


def _doubtful(ledger: Ledger) -> Iterator[Item]:
    """Each item whose status may differ from its stored state, once."""
    too_old = ledger.now - ledger.policy.confirm_after
    too_new = ledger.now + MAX_AHEAD
    yield from ledger.walk("state", ("sending",))
    if too_old != -math.inf:
        yield from ledger.walk("age", (), up_to=too_old)
    yield from ledger.walk("age", (), after=(too_new,))
    for item in ledger.walk("deadline", (), up_to=ledger.now):
        if item.approved_at is not None or too_old < item.written_at <= too_new:
            yield item
