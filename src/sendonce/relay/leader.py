"""Which relay is the leader, the one that sends, and which relay may replace it."""

import re

import msgspec

from sendonce.relay import locks, wakeup
from sendonce.relay.home import Home

LEADER_FILE = "relay.json"

VersionKey = tuple[tuple[int, ...], bool]


class Leader(msgspec.Struct, frozen=True):
    """What a relay writes to `LEADER_FILE` when it acquires the leader lock.

    Only `relay stop` and an idle exit remove the file. If it is there while no relay runs, the
    relay was killed or the machine restarted.
    """

    pid: int
    version: str
    background: bool  # Started by a command, as opposed to `relay run` or a service manager.
    ends_with: str | None = None  # See `lifetime.ends_with`.

    @property
    def priority(self) -> tuple[VersionKey, bool]:
        """The higher replaces the lower: first the newer version, then a foreground relay."""
        return version_key(self.version), not self.background


def version_key(version: str) -> VersionKey:
    """A sort key for `version`. A pre-release, such as 0.2.0.dev0, comes before its release."""
    numbers = re.split(r"\.?[^\d.]", version)[0]
    return tuple(map(int, numbers.split("."))), numbers == version


def current_leader(home: Home) -> Leader | None:
    """The relay that is sending from `home`, or None if there is none."""
    # The pipe answers in the usual case, which saves the slow import of the lock library.
    is_running = wakeup.has_reader(home) or (
        home.has(LEADER_FILE) and locks.Lock(home, locks.LEADER).is_held()
    )
    return home.read(LEADER_FILE, Leader) if is_running else None
