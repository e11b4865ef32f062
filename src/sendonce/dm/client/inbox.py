"""Hands out others' messages one at a time, each until it is marked as done.

The position is a set of cursors in the account's event stream, kept in the home. Each sender has a
cursor of their own, so that waiting for one sender passes over nobody else's messages.
"""

import hashlib
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock
from msgspec import Struct

from sendonce.dm.client.api import Api
from sendonce.dm.client.errors import DmError
from sendonce.dm.client.relay import DmRelay

Json = dict[str, Any]
ANYONE = ""


class _Position(Struct):
    read_at_start: dict[str, int]  # Each conversation's read mark, when this position was made.
    cursors: dict[str, int] = {}  # By sender, or for ANYONE: nothing is left up to this event.
    handed_out: dict[str, tuple[str, int]] = {}  # By sender: the latest message's id and event.

    def cursor_for(self, sender: str) -> int:
        return max(self.cursors.get(ANYONE, 0), self.cursors.get(sender, 0))

    def advance(self, sender: str, event: int) -> None:
        self.cursors[sender] = max(self.cursors.get(sender, 0), event)

    def is_done(self, message: Json, event: int) -> bool:
        was_read: bool = message["seq"] <= self.read_at_start.get(message["address"], 0)
        return was_read or event <= self.cursor_for(message["sender"])


class Inbox:
    def __init__(self, relay: DmRelay) -> None:
        login = relay.login()
        self._api, self._me, self._home = Api(login.url, login.headers), login.account, relay.home
        self._file = f"inbox-{hashlib.sha256(str(login.owner).encode()).hexdigest()[:16]}.json"

    def next(self, sender: str = ANYONE, timeout: float = math.inf) -> Json | None:
        deadline = time.monotonic() + timeout
        position = self._home.read(self._file, _Position) or self._start()
        seen, found = position.cursor_for(sender), None
        for event in self._api.events(str(seen), deadline):
            number, message = int(event.id or seen), event.data
            is_ahead = event.name == "ready" and max(position.cursors.values(), default=0) > number
            if event.name == "reset" or is_ahead:
                # The service was restored from a backup, and uses its event ids again.
                self._home.remove(self._file)
                return self.next(sender, max(deadline - time.monotonic(), 0))
            is_wanted = event.name == "message" and message["sender"] != self._me
            is_wanted = is_wanted and sender in (ANYONE, message["sender"])
            if is_wanted and not position.is_done(message, number):
                found = message
                break
            seen = number
        with self._changing() as position:
            position.advance(sender, seen)
            if found:
                position.handed_out[found["sender"]] = (found["id"], number)
        return found

    def done(self, message_id: str) -> None:
        with self._changing() as position:
            for sender, (handed_out, event) in position.handed_out.items():
                if handed_out == message_id.strip().lower():
                    return position.advance(sender, event)
        detail = f"{message_id!r:.80} is not the id of a message that is waiting to be done."
        raise DmError("not_found", detail, "Give the id that `dm messages next` printed last.")

    def _start(self) -> _Position:
        summaries = self._api.pages("/conversations")
        position = _Position({each["address"]: each["my_read_seq"] for each in summaries})
        with self._changing(position) as stored:
            return stored

    @contextmanager
    def _changing(self, default: _Position | None = None) -> Iterator[_Position]:
        with FileLock(self._home.file("inbox.lock")):
            position = self._home.read(self._file, _Position) or default
            if position is None:
                raise DmError("not_found", "No message is waiting to be done.")
            yield position
            self._home.write(self._file, position)
