"""Remotes: URL prefixes with their credentials, kept apart from the queue."""

import os

import msgspec

from sendonce.protocol.target import is_under
from sendonce.relay import locks
from sendonce.relay.home import Home

REMOTES_FILE = "remotes.json"


class Remote(msgspec.Struct, frozen=True, omit_defaults=True):
    """A server, or a part of one.

    Attributes:
        url: The prefix of the URLs that this remote applies to.
        headers: Added to each request under that prefix.
        sendonce_server: Whether the server uses `sendonce.server`.
        account: If set, the headers are this account's and are sent only with its items.
    """

    url: str
    headers: dict[str, str] = {}
    sendonce_server: bool = False
    account: str | None = None

    @property
    def owner(self) -> str | None:
        """The owner of the account's items. It has the URL, as two servers can share a name."""
        return self.account and f"{self.account} at {self.url}"


class Remotes:
    """The remotes that are stored in `home`."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._path = home.file(REMOTES_FILE)
        self._cache: tuple[object, list[Remote]] = (None, [])

    def all(self) -> list[Remote]:
        """The current remotes. The file is read again only when it has changed."""
        try:
            status = os.stat(self._path)
            stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        except FileNotFoundError:
            stamp = None
        cache = self._cache
        if cache[0] != stamp:
            cache = self._cache = stamp, self._home.read(REMOTES_FILE, list[Remote]) or []
        return cache[1]

    def covering(self, url: str) -> Remote | None:
        """The remote with the longest prefix that `url` is under, or None."""
        found = [remote for remote in self.all() if is_under(url, remote.url)]
        return max(found, key=lambda remote: len(remote.url), default=None)

    def put(self, url: str, remote: Remote | None) -> bool:
        """Store `remote` at the prefix `url`; None removes it. True if one was there before."""
        with locks.Lock(self._home, locks.REMOTES).exclusive():
            before = self._home.read(REMOTES_FILE, list[Remote]) or []
            others = [each for each in before if each.url != url]
            self.replace_all([*others, remote] if remote else others)
        return len(others) < len(before)

    def replace_all(self, remotes: list[Remote]) -> None:
        """Store `remotes` in place of all the current ones."""
        self._home.write(REMOTES_FILE, remotes)
