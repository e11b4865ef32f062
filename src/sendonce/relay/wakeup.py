"""The named pipe through which a command wakes the relay, so that an idle relay can sleep.

Only the leader reads from it, so a reader also proves that a relay is running. The reverse does
not hold: Windows and some file systems have no named pipes, and there the relay polls.
"""

import os
import stat
import sys
import time
from contextlib import suppress

from sendonce.relay.home import Home

_PIPE_FILE = "relay.bell"


def wake_relay(home: Home) -> None:
    """Make the relay of `home` check its queue and locks now. Does nothing if none is running."""
    _write(home, b".")


def has_reader(home: Home) -> bool:
    """Whether a relay has the pipe of `home` open. This does not wake it."""
    return _write(home, b"")


def _write(home: Home, data: bytes) -> bool:
    """Write without blocking, and return whether the pipe has a reader."""
    if sys.platform == "win32":
        return False
    try:
        # With O_NONBLOCK, opening a pipe for writing fails unless it has a reader.
        pipe = os.open(home.file(_PIPE_FILE), os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A home that was restored from a backup may have a regular file here.
        is_pipe = stat.S_ISFIFO(os.fstat(pipe).st_mode)
        if is_pipe and data:
            with suppress(OSError):  # It is full of earlier wakeups, or the relay just exited.
                os.write(pipe, data)
        return is_pipe
    finally:
        os.close(pipe)


class WakeupPipe:
    """The reading end of the pipe in `home`. Keep it open only while holding the leader lock."""

    def __init__(self, home: Home) -> None:
        self._pipe: int | None = None
        if sys.platform != "win32":
            with suppress(OSError):  # Some file systems have no named pipes.
                home.remove(_PIPE_FILE)
                os.mkfifo(home.file(_PIPE_FILE), 0o600)
                # A read-only end would report end-of-file whenever no command has the pipe open.
                self._pipe = os.open(home.file(_PIPE_FILE), os.O_RDWR | os.O_NONBLOCK)
        self.is_available = self._pipe is not None

    def close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)

    def wait(self, seconds: float) -> bool:
        """Sleep for up to `seconds`. Return True, at once, if a wakeup arrives."""
        from select import select  # Commands import this module too, and never wait.

        if self._pipe is None:
            time.sleep(seconds)
        elif select([self._pipe], [], [], seconds)[0]:
            with suppress(BlockingIOError):
                return bool(os.read(self._pipe, 65536))
        return False
