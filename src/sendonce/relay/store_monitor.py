"""Tells commands when the relay cannot write its store.

Other errors are recorded on the item that met them. This one cannot be, so the items keep showing
an older error, usually of the network. The relay puts it in a file that `status.store_error` reads.
"""

import logging
import threading
from contextlib import suppress

from sendonce import StoreError
from sendonce.relay.relay import Relay
from sendonce.relay.status import STORE_ERROR_FILE, first_unsent

# What a sender logs, once, when the store begins to fail. The error is an argument of the record.
_PAUSED = "Sending is paused"


class StoreMonitor(logging.Handler):
    """A handler for the "sendonce" logger, which keeps `STORE_ERROR_FILE` of `relay` up to date."""

    def __init__(self, relay: Relay) -> None:
        super().__init__()
        self._relay = relay
        self._guard = threading.Lock()  # Senders log on their own threads.
        self._is_paused = False
        self._progress_at_pause: list[float] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        errors = [each for each in record.args or () if isinstance(each, StoreError)]
        if not errors or not record.getMessage().startswith(_PAUSED):
            return
        with self._guard:
            self._is_paused, self._progress_at_pause = True, None
            try:
                self._relay.home.write(STORE_ERROR_FILE, str(errors[0]))
            except StoreError:
                # An empty file needs no free block. Readers take it to mean a full disk.
                with suppress(OSError):
                    open(self._relay.home.file(STORE_ERROR_FILE), "wb").close()

    def clear_if_resumed(self) -> None:
        """Remove the file once a sender has recorded a result, or nothing is left to send."""
        if not self._is_paused:
            return
        with suppress(StoreError):  # It cannot even be read, so the error stands.
            has_work, progress = self._relay.has_work(), self._progress()
            with self._guard:
                before, self._progress_at_pause = self._progress_at_pause or progress, progress
                if not has_work or any(
                    now > then for now, then in zip(progress, before, strict=True)
                ):
                    self._is_paused = False
                    self._relay.home.remove(STORE_ERROR_FILE)

    def _progress(self) -> list[float]:
        """Figures that only a sender raises: items sent, items stuck, and the latest retry time."""
        outboxes = self._relay.outboxes()
        counts = [outbox.counts() for outbox in outboxes]
        items = [item for outbox in outboxes for item in first_unsent(outbox)]
        return [
            sum(each["sent"] for each in counts),
            sum(each["stuck"] for each in counts),
            max((item.next_try_at.timestamp() for item in items if item.next_try_at), default=0),
        ]
