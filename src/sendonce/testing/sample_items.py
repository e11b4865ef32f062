"""Items in every stored form, and the plainest possible reading of an index, to test stores by."""

import random
from collections.abc import Iterable
from typing import Any

from sendonce.rules.item import Answer, Claim, Delay, Item, Tries
from sendonce.stores.indexes import Index, position_of
from sendonce.stores.interface import Position

# Few, so that many items tie. The second needs every bit of a double.
TIMES = (100.0, 1_800_000_000.000_000_2, 1_800_000_001.0)


def sample_item(key: str, **fields: Any) -> Item:
    """A new item, as `add` would make it."""
    return Item(0, key, "note", TIMES[0], b"digest", 2, b"{}", **{"turn_at": TIMES[0], **fields})


def varied_item(key: str, chance: random.Random) -> Item:
    def maybe(*values: Any) -> Any:
        return chance.choice((None, *values))

    time = chance.choice(TIMES)
    state = chance.choice(("waiting", "waiting", "waiting", "sending", "sent", "stuck"))
    fields: dict[str, Any] = {"state": state, "turn_at": maybe(*TIMES)}
    if state == "sending":
        fields["claim"] = Claim("token", "sender", time, time, time + 30, False, None)
    elif state == "sent":
        fields.update(sent_at=time, answer=Answer(b"\x00\xff", 201, {"location": "/notes/1"}))
    elif state == "stuck":
        fields.update(stuck_reason="refused", error="No \x00 \U0001f44d", tries=Tries(1, 2))
    else:
        fields.update(chance.choice(({}, {"delay": Delay(TIMES[0], time)}, {"asked_at": time})))
    return Item(
        0,
        key,
        "note",
        chance.choice(TIMES),
        b"digest",
        2,
        None if state == "sent" else b"{}",
        owner=maybe("ann"),
        lane=maybe("a", "b"),
        destination=chance.choice(("", "https://example.com")),
        strict_order=chance.random() < 0.5,
        ask_by=maybe(None, *TIMES),
        **fields,
    )


def scanned(
    items: Iterable[Item], index: Index, prefix: Position, after: Position, up_to: float | None
) -> list[Item]:
    """What `View.scan` must return for one prefix, without a limit."""
    by_position = {position_of(item, index): item for item in items}
    found: list[Position] = [each for each in by_position if None not in each]
    start = len(prefix)
    return [
        by_position[position]
        for position in sorted(found)
        if position[:start] == prefix
        and (not after or position[start : start + len(after)] > after)
        and (up_to is None or position[start] <= up_to)
    ]
