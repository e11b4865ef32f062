"""Remotes: URL prefixes with their credentials and settings, kept apart from the queue."""

import math
import os
from collections.abc import Callable
from typing import Any, Literal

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

    The others are the options of `Http` of the same names. Files have absolute paths.
    """

    url: str
    headers: dict[str, str] = {}
    sendonce_server: bool = False
    account: str | None = None
    success: tuple[int, ...] = ()
    key_header: str = "Idempotency-Key"
    key_lifetime: float | Literal["forever"] | None = None  # JSON has no infinity.
    quote_key: bool = False
    compress: bool = False
    proxy: str | None = None
    ca_bundle: str | None = None
    client_cert: str | None = None

    @property
    def owner(self) -> str | None:
        """The owner of the account's items. It has the URL, as two servers can share a name."""
        return self.account and f"{self.account} at {self.url}"

    def http_options(self) -> dict[str, Any]:
        """The arguments of `Http`. They compare as different once a certificate is renewed."""
        options = msgspec.structs.asdict(self)
        del options["url"], options["account"]
        if self.key_lifetime == "forever":
            options["key_lifetime"] = math.inf
        for name in ("ca_bundle", "client_cert"):
            if path := options[name]:
                options[name] = _FileVersion(path, _stamp_of(path))
        return options


class _FileVersion(msgspec.Struct, frozen=True):
    path: str
    stamp: object

    def __fspath__(self) -> str:
        return self.path

    __str__ = __fspath__


def _stamp_of(path: str) -> object:
    """A value that changes when the file does. None if it cannot be seen."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


class Remotes:
    """The remotes that are stored in `home`."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._path = home.file(REMOTES_FILE)
        self._cache: tuple[object, list[Remote]] = (object(), [])

    def all(self) -> list[Remote]:
        """The current remotes. The file is read again only when it has changed."""
        stamp, cache = _stamp_of(self._path), self._cache
        if cache[0] != stamp:
            cache = self._cache = stamp, self._home.read(REMOTES_FILE, list[Remote]) or []
        return cache[1]

    def covering(self, url: str) -> Remote | None:
        """The remote with the longest prefix that `url` is under, or None."""
        found = [remote for remote in self.all() if is_under(url, remote.url)]
        return max(found, key=lambda remote: len(remote.url), default=None)

    def update(
        self, url: str, change: Callable[[Remote | None], Remote | None]
    ) -> tuple[Remote | None, Remote | None]:
        """Replace the remote at the prefix `url` with what `change` makes of it; None is none.

        Returns it as it was and as it is.
        """
        with locks.Lock(self._home, locks.REMOTES).exclusive():
            remotes = {each.url: each for each in self._home.read(REMOTES_FILE, list[Remote]) or []}
            before = remotes.pop(url, None)
            after = change(before)
            self.replace_all([*remotes.values(), *filter(None, [after])])
        return before, after

    def replace_all(self, remotes: list[Remote]) -> None:
        """Store `remotes` in place of all the current ones."""
        self._home.write(REMOTES_FILE, remotes)
