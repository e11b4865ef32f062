"""Order. In each lane one item has the turn, and only that item can start a request."""

from collections.abc import Iterable

from msgspec.structs import replace

from sendonce.rules.item import Item

Lane = tuple[str, str]  # Its owner and its name.


class Place:
    """Where an item stands in its lane. Items of one place stand in the order of adding."""

    # In this order, an item that moves up and is sent stays on one page of a store's index.
    DONE = 0
    TURN = 1
    BEHIND = 2
    ASIDE = 3


def awaits_person(item: Item) -> bool:
    return item.state == "stuck" or item.held or item.asked_at is not None


def place_of(item: Item) -> int:
    if item.state == "sent":
        return Place.DONE
    if not item.strict_order and awaits_person(item):
        return Place.ASIDE
    return Place.BEHIND if item.turn_at is None else Place.TURN


def is_free(item: Item) -> bool:
    """Nothing keeps it back, unless it is its lane."""
    return item.state == "waiting" and item.delay is None and not awaits_person(item)


def rejoined(item: Item) -> Item:
    """An item that stood aside comes back without the turn, which has moved on."""
    if item.lane is not None and place_of(item) == Place.ASIDE:
        return replace(item, turn_at=None)
    return item


def lane_of(item: Item) -> Lane:
    return item.owner or "", item.lane or ""


def lined_up(new_items: Iterable[Item], taken: set[Lane]) -> list[Item]:
    """A new item comes with the turn, and keeps it only if nobody in its lane has it."""
    placed = []
    for item in new_items:
        if item.lane is not None and (lane_of(item) in taken or place_of(item) == Place.ASIDE):
            item = replace(item, turn_at=None)
        elif item.lane is not None:
            taken.add(lane_of(item))
        placed.append(item)
    return placed


def pass_turn(first: Item, second: Item | None, now: float) -> list[tuple[Item, Item]]:
    """Changes that give the turn to the oldest item in line, from the two that stand first."""
    if first.turn_at is None:
        return [(first, replace(first, turn_at=now))]
    if second is not None and second.id < first.id and first.state != "sending":
        return [(first, replace(first, turn_at=None)), (second, replace(second, turn_at=now))]
    return []
