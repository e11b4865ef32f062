"""Tells commands when the relay cannot write its store.

Other errors are recorded on the item that met them. This one cannot be, so the items keep showing
an older error, usually of the network. The relay puts it in a file that `status.store_error` reads.
"""

import logging
from contextlib import suppress

from sendonce import StoreError
from sendonce.relay.relay import Relay
from sendonce.relay.status import STORE_ERROR_FILE
from sendonce.sender.sender import PAUSED, RESUMED


class StoreMonitor(logging.Handler):
    """A handler for the "sendonce" logger, which keeps `STORE_ERROR_FILE` of `relay` up to date."""

    def __init__(self, relay: Relay) -> None:
        super().__init__()
        self._home = relay.home

    def emit(self, record: logging.LogRecord) -> None:
        errors = [each for each in record.args or () if isinstance(each, StoreError)]
        if record.getMessage() == RESUMED:
            self._home.remove(STORE_ERROR_FILE)
        elif errors and record.getMessage().startswith(PAUSED):
            try:
                self._home.write(STORE_ERROR_FILE, str(errors[0]))
            except StoreError:
                # An empty file needs no free block. Readers take it to mean a full disk.
                with suppress(OSError):
                    open(self._home.file(STORE_ERROR_FILE), "wb").close()
