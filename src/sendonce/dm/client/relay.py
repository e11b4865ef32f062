"""The shared relay, with DM's two queues. It sends for the account that is signed in."""

import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from sendonce import ItemView, Outbox, Policy, Result
from sendonce.dm.client.errors import DmError
from sendonce.dm.client.requests import Request, request_of
from sendonce.relay.relay import QUEUE_FILE, Relay, Sender
from sendonce.relay.remotes import Remote

if TYPE_CHECKING:
    from sendonce.emergency import EmergencyOutbox

_EMERGENCY_FILE = "emergency.sqlite3"


class DmRelay(Relay):
    name = "dm"
    module = "sendonce.dm.client"

    @cached_property
    def outbox(self) -> Outbox:
        # Nobody may be watching, so a conversation goes on without a message that was rejected.
        policy = Policy.unattended(strict_order=False)
        return _OutboxWithUploads(self.home.file(QUEUE_FILE), self.router, policy)

    @cached_property
    def emergencies(self) -> "EmergencyOutbox":
        from sendonce.emergency import EmergencyOutbox

        return EmergencyOutbox(self.home.file(_EMERGENCY_FILE), self.router)

    def login(self) -> Remote:
        """The one remote: the service's API, with the account's token."""
        for remote in self.remotes.all():
            return remote
        raise DmError("signed_out", "You are not signed in.", "Run `dm login URL`.")

    def shown(self, item: ItemView) -> Request:
        return request_of(item, next((login.owner for login in self.remotes.all()), None))

    def outboxes(self) -> list[Outbox]:
        if os.path.exists(self.home.file(_EMERGENCY_FILE)):
            return [self.outbox, self.emergencies.outbox]
        return [self.outbox]

    def senders(self) -> list[Sender]:
        return [(outbox, login.owner) for outbox in self.outboxes() for login in self.remotes.all()]

    def close(self) -> None:
        super().close()
        if "emergencies" in vars(self):
            self.emergencies.close()


class _OutboxWithUploads(Outbox):
    """A message that is removed takes along the uploads that were queued for it."""

    def cancel(self, key: str, *, owner: str | None = None, using: object = None) -> Result:
        return self._with_uploads(key, partial(super().cancel, using=using))

    def withdraw(self, key: str, *, owner: str | None = None) -> Result:
        return self._with_uploads(key, super().withdraw)

    def discard(self, key: str, *, owner: str | None = None) -> Result:
        return self._with_uploads(key, super().discard)

    def _with_uploads(self, key: str, remove: Callable[[str], Result]) -> Result:
        uploads = self._uploads_for(key)
        result = remove(key)
        if result.ok:
            for upload in uploads:
                super().discard(upload)
        return result

    def _uploads_for(self, key: str) -> list[str]:
        """Those of its files that stand in its lane since the message before it."""
        message = self.get(key)
        attachments = (message.payload or {}).get("attachments") if message else None
        if not (message and attachments):
            return []
        uploads: list[ItemView] = []
        for item in self.items(lane=message.lane, owner=message.owner):
            if item.key == key:
                break
            uploads = [*uploads, item] if item.is_file else []
        hashes = [each.get("sha256") for each in attachments if isinstance(each, dict)]
        ours = []
        for upload in uploads:
            if (sha256 := upload.kind.rpartition("/")[2]) in hashes:
                hashes.remove(sha256)  # A further copy is for a message written at the same time.
                ours.append(upload.key)
        return ours
