"""A home's relay, as a command sees it. `process` is the relay itself.

They meet through the queue, a bell and these locks. There is no port, and no signal to a stale pid.

    post      the one relay that sends holds it
    alive     every relay process shares it, also one that waits for the post or is finishing
    start     a command holds it while it starts a relay
    stop      a command holds it while it wants all relays to end
    give-way  a relay holds it while it waits for a lesser one to leave the post
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import ClassVar

import msgspec

from sendonce import NotFoundError, Outbox, Policy, SendonceError
from sendonce.relay.bell import ring
from sendonce.relay.home import Home
from sendonce.relay.locks import Lock
from sendonce.relay.remotes import Remotes
from sendonce.relay.router import Router
from sendonce.version import VERSION

QUEUE_FILE = "relay.sqlite3"
HOLDER_FILE = "relay.json"
INSTALLED_FILE = "installed.json"
LOG_FILE = "relay.log"

Sender = tuple[Outbox, str | None]  # A queue, and the owner whose items are sent from it.


class RelayError(SendonceError):
    code = "relay_failed"


class Holder(msgspec.Struct, frozen=True):
    """The relay that last took the post. Only `stop` and an empty queue erase this record."""

    pid: int
    version: str
    background: bool

    @property
    def rank(self) -> tuple[tuple[int, ...], bool]:
        """At one version, a relay that a person or a service manager runs comes first."""
        return _release_of(self.version), not self.background


def _release_of(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdigit())


def _log_warning(message: str) -> None:
    import logging  # Slow to import.

    logging.getLogger("sendonce.relay").warning("%s", message)


class Relay:
    """The `sendonce` command's relay. A subclass gives another command its own."""

    name: ClassVar[str] = "sendonce"
    module: ClassVar[str] = "sendonce.relay"  # `python -m MODULE HOME` runs it.

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.home = Home(self.name, home)
        self.remotes = Remotes(self.home)
        self.router = Router(self.remotes)
        self.warn: Callable[[str], object] = _log_warning
        self.has_queued = False  # This process has left something for the relay to send.

    @cached_property
    def outbox(self) -> Outbox:
        return Outbox(self.home.file(QUEUE_FILE), self.router, Policy.unattended())

    def outboxes(self) -> list[Outbox]:
        return [self.outbox]

    def holding(self, key: str) -> Outbox:
        for outbox in self.outboxes():
            if outbox.get(key):
                return outbox
        raise NotFoundError(f"The queue holds no request {key:.140}.")

    def senders(self) -> list[Sender]:
        """Whose items are to be sent now. The relay asks again whenever it wakes."""
        return [(self.outbox, None)]

    def has_work(self) -> bool:
        tallies = (outbox.counts(owner) for outbox, owner in self.senders())
        return any(counts["waiting"] or counts["sending"] for counts in tallies)

    def lock(self, name: str) -> Lock:
        return Lock(self.home, name)

    def holder(self) -> Holder | None:
        """The relay that is running, if one is."""
        return self.home.read(HOLDER_FILE, Holder) if self.lock("post").is_held() else None

    def is_installed(self) -> bool:
        return os.path.exists(self.home.file(INSTALLED_FILE))

    def start(self) -> bool:
        """See that a relay of this version or a newer one runs. True if one had to be started.

        Call it after the commit: a relay that is leaving looks at the queue once more when it has
        given up the post, so either it sees the item or this sees the post free.
        """
        ring(self.home)
        if self._is_served():
            return False
        with self.lock("start").taken():
            if self._is_served():
                return False
            self._spawn()
        return True

    def start_or_warn(self) -> None:
        """For after a commit. A caller who saw an error would queue the item a second time."""
        self.has_queued = True
        try:
            self.start()
        except (SendonceError, OSError) as error:
            self.warn(f"{error} The queue is kept, and goes after `{self.name} relay start`.")

    def revive(self) -> None:
        """Start it again if it was killed, or the machine restarted, with work left."""
        was_running = os.path.exists(self.home.file(HOLDER_FILE))
        if was_running and not self._is_served() and self.has_work():
            with suppress(RelayError):  # `relay start` tells why.
                self.start()

    def stop(self) -> bool:
        """Returns when the relay has ended. False if none was running."""
        with self.lock("start").taken():
            was_running = self.lock("post").is_held()  # Asked first, as it can end at once.
            with self.lock("stop").taken():
                ring(self.home)
                with self.lock("alive").taken():
                    self.home.remove(HOLDER_FILE)
        return was_running

    def command(self) -> list[str]:
        # -P: a file in the current folder must not stand in for a module.
        return [sys.executable, "-P", "-m", self.module, self.home.path]

    def close(self) -> None:
        if "outbox" in vars(self):  # It was opened.
            self.outbox.close()

    def _is_served(self) -> bool:
        holder = self.holder()
        return holder is not None and _release_of(holder.version) >= _release_of(VERSION)

    def _spawn(self) -> None:
        """Waits for the relay's word, so that "started" is true and a `stop` finds it."""
        import subprocess  # Slow to import.
        import threading

        detached = 0
        if sys.platform == "win32":
            detached = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        child = subprocess.Popen(
            [*self.command(), "--background"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            creationflags=detached,
        )
        threading.Thread(target=child.wait, daemon=True).start()  # Leaves no zombie.
        assert child.stdout is not None
        last_words = "it said nothing"
        with child.stdout:
            for line in child.stdout:
                last_words = line.decode(errors="replace").strip()
                if last_words == "ready":
                    return
        raise RelayError(f"The relay did not start: {last_words}")
