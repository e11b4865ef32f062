"""The orders in which items can be read. With these, no change costs more as the backlog grows."""

from typing import Any, Literal, NamedTuple

from sendonce.rules.item import Item
from sendonce.rules.lanes import is_free, place_of

Index = Literal[
    "key", "state", "lane", "ready", "delayed", "stamped", "age", "deadline", "asked", "sent"
]


class Columns(NamedTuple):
    """What a store must know of an item. No owner, and no lane, are the empty string."""

    key: str
    owner: str
    lane: str
    destination: str
    state: str
    place: int
    ready_at: float | None  # Since when a sender could claim it.
    delayed_until: float | None
    stamped_at: float | None  # When it was delayed or asked about: undone if the clock goes back.
    written_at: float | None  # While its age can make it ask.
    deadline: float | None  # When it asks, whatever the policy.
    asked_age: float | None  # When it was written, if it asks for its age alone.
    sent_at: float | None


# Each is ordered by its columns and then by id, and leaves out items whose last column is None.
INDEXES: dict[Index, tuple[str, ...]] = {
    "key": ("key", "owner"),
    "state": ("state",),
    "lane": ("owner", "lane", "place"),
    "ready": ("owner", "destination", "ready_at"),
    "delayed": ("owner", "delayed_until"),
    "stamped": ("owner", "stamped_at"),
    "age": ("written_at",),
    "deadline": ("deadline",),
    "asked": ("owner", "asked_age"),
    "sent": ("sent_at",),
}

_LONG_AGO = -1e18


def columns_of(item: Item) -> tuple[Any, ...]:
    """The fields of `Columns`, as a plain tuple, which is quicker to make."""
    written_at = deadline = asked_age = None
    if item.state in ("waiting", "stuck"):
        deadline = item.key_expires_at
        if item.approved_at is None:
            written_at = item.written_at
            ask_by = _LONG_AGO if item.held else item.ask_by
            if ask_by is not None and (deadline is None or ask_by < deadline):
                deadline = ask_by
            if item.asked_at is not None and (deadline is None or item.asked_at < deadline):
                asked_age = written_at
    delay = item.delay
    return (
        item.key,
        item.owner or "",
        item.lane or "",
        item.destination,
        item.state,
        place_of(item),
        item.turn_at if item.turn_at is not None and is_free(item) else None,
        delay.ends_at if delay else None,
        delay.started_at if delay else item.asked_at,
        written_at,
        deadline,
        asked_age,
        item.sent_at,
    )


def position_of(item: Item, index: Index) -> tuple[object, ...]:
    """Where an item sorts in an index."""
    columns = Columns(*columns_of(item))
    return (*(getattr(columns, name) for name in INDEXES[index]), item.id)
