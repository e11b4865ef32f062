"""How a command tells the relay to look now, so that the relay can sleep the rest of the time.

It is a named pipe in the home, and only a hint. Where there can be none, the relay polls.
"""

import os
import sys
import time
from contextlib import suppress

from sendonce.relay.home import Home

_FILE = "relay.bell"


def ring(home: Home) -> None:
    if sys.platform != "win32":
        with suppress(OSError):  # Nobody listens, or it is ringing already.
            pipe = os.open(home.file(_FILE), os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(pipe, b".")
            finally:
                os.close(pipe)


class Bell:
    """The end of the relay that holds the post."""

    def __init__(self, home: Home) -> None:
        self._pipe: int | None = None
        if sys.platform != "win32":
            with suppress(OSError):  # Some file systems have no pipes.
                home.remove(_FILE)
                os.mkfifo(home.file(_FILE), 0o600)
                # Open for writing too, or it would read as ended whenever no command has it open.
                self._pipe = os.open(home.file(_FILE), os.O_RDWR | os.O_NONBLOCK)
        self.works = self._pipe is not None

    def close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)

    def wait(self, seconds: float) -> bool:
        """True as soon as it is rung."""
        from select import select

        if self._pipe is None:
            time.sleep(seconds)
        elif select([self._pipe], [], [], seconds)[0]:
            with suppress(BlockingIOError):
                return bool(os.read(self._pipe, 65536))
        return False
