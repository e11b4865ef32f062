"""Remotes: URL prefixes with their credentials, kept apart from the queue."""

import os

import msgspec

from sendonce.protocol.target import is_under
from sendonce.relay.home import Home
from sendonce.relay.locks import Lock

REMOTES_FILE = "remotes.json"


class Remote(msgspec.Struct, frozen=True, omit_defaults=True):
    url: str
    headers: dict[str, str] = {}
    sendonce_server: bool = False
    account: str | None = None  # The headers are this account's, and go with its items alone.

    @property
    def owner(self) -> str | None:
        """Of those items. Accounts of one name on two servers are not the same."""
        return self.account and f"{self.account} at {self.url}"


class Remotes:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._path = home.file(REMOTES_FILE)
        self._known: tuple[object, list[Remote]] = (None, [])

    def all(self) -> list[Remote]:
        """As the file stands now. While it is unchanged, this is the same list each time."""
        try:
            status = os.stat(self._path)
            stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        except FileNotFoundError:
            stamp = None
        known = self._known
        if known[0] != stamp:
            known = self._known = stamp, self._home.read(REMOTES_FILE, list[Remote]) or []
        return known[1]

    def covering(self, url: str) -> Remote | None:
        """The one with the longest prefix."""
        found = [remote for remote in self.all() if is_under(url, remote.url)]
        return max(found, key=lambda remote: len(remote.url), default=None)

    def put(self, url: str, remote: Remote | None) -> bool:
        """Set or remove the remote at a prefix. True if there was one."""
        with Lock(self._home, "remotes").taken():
            before = self._home.read(REMOTES_FILE, list[Remote]) or []
            others = [each for each in before if each.url != url]
            self.replace_all([*others, remote] if remote else others)
        return len(others) < len(before)

    def replace_all(self, remotes: list[Remote]) -> None:
        self._home.write(REMOTES_FILE, remotes)
