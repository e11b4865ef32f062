"""Emergency messages in DM, with copies of those that were handed to SMS."""

import os
from collections.abc import Iterable
from datetime import datetime
from functools import partial

import msgspec

from sendonce import ItemView, NotFoundError, Result
from sendonce.dm.client.content import checked_address
from sendonce.dm.client.errors import DmError
from sendonce.dm.client.relay import DmRelay
from sendonce.emergency import HandOff, Platform, Written, sms_link

_COPY_PREFIX = "sms-"


class Emergency(msgspec.Struct, frozen=True):
    key: str
    status: str  # An item's status, "held" or "handed_to_sms".
    account: str
    address: str
    text: str | None
    written_at: datetime
    error: str | None = None


class _Copy(msgspec.Struct, frozen=True):
    owner: str | None  # It names the service too: c:bob on another one is someone else.
    had_left: bool  # The original may have arrived.
    message: Emergency


class Emergencies:
    """A delivery aid. It contacts no emergency service: call the local emergency number first."""

    def __init__(self, relay: DmRelay) -> None:
        self._relay = relay
        self._outbox = relay.emergencies

    def write(self, address: str, text: str) -> Written:
        login = self._relay.login()
        kind = f"POST {login.url}/conversations/{checked_address(address)}/emergency"
        written = self._outbox.write(text, kind=kind, owner=login.owner)
        self._relay.start_or_warn()
        return written

    def messages(self) -> list[Emergency]:
        """Oldest first, with the copies."""
        found = [*map(self._shown, self._outbox.items()), *(c.message for c in self._copies())]
        return sorted(found, key=lambda message: message.written_at)

    def send(self, key: str) -> Result:
        """Release a held message, or queue again one that failed or was handed to SMS."""
        found = self._outbox.get(key) or self._copy(key)
        if found.owner != self._relay.login().owner:
            raise DmError("signed_out", f"It can go only when you sign in as {found.owner}.")
        if isinstance(found, _Copy):
            again = self.write(found.message.address, found.message.text or "")
            self.forget(key)
            result = Result(True, again.item.key, new_key=True)
        else:
            result = self._outbox.retry(key)
        # What was queued again may be held, and what was retried may have grown old.
        released = self._outbox.send(result.key)
        self._relay.start_or_warn()
        return result or released

    def send_all(self) -> list[Result]:
        results = self._outbox.send_all(self._relay.login().owner)
        self._relay.start_or_warn()
        return results

    def sms(self, key: str, to: str | Iterable[str], platform: Platform = "other") -> HandOff:
        """A copy is stored before the message leaves the queue, and can give a link again."""
        if self._outbox.get(key) is None:
            copy = self._copy(key)
            return HandOff(sms_link(to, copy.message.text or "", platform), copy.had_left)
        return self._outbox.hand_off(key, to, platform, keep_copy=self._keep_copy)

    def forget(self, key: str) -> None:
        """Delete the copy of a message that was handed to SMS."""
        self._relay.home.remove(_file_of(self._copy(key).message.key))

    def _shown(self, item: ItemView) -> Emergency:
        request = self._relay.shown(item)
        text = (request.content or {}).get("text") or (request.result or {}).get("message_content")
        status = "held" if item.reason == "held" else item.status
        error = request.error["detail"] if request.error else None
        return Emergency(
            item.key, status, request.account, request.address, text, item.written_at, error
        )

    def _keep_copy(self, item: ItemView) -> None:
        copy = msgspec.structs.replace(self._shown(item), status="handed_to_sms", error=None)
        self._relay.home.write(_file_of(item.key), _Copy(item.owner, item.touched, copy))

    def _copies(self) -> list[_Copy]:
        home = self._relay.home
        names = (name for name in os.listdir(home.path) if name.startswith(_COPY_PREFIX))
        return list(filter(None, map(partial(home.read, shape=_Copy), names)))

    def _copy(self, key: str) -> _Copy:
        for copy in self._copies():
            if copy.message.key == key:
                return copy
        raise NotFoundError(f"You have no such emergency message: {key:.140}.")


def _file_of(key: str) -> str:
    return f"{_COPY_PREFIX}{key}.json"
