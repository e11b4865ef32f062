"""Remotes: URL prefixes with their credentials, kept apart from the queue."""

import os
import re

import msgspec

from sendonce import InvalidInputError
from sendonce.protocol.target import parse_target
from sendonce.relay.home import Home
from sendonce.relay.locks import Lock

REMOTES_FILE = "remotes.json"

_URL = re.compile(r"((?a:https?))://([^/?#]*)([^#]*)(#.*)?", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"([\w.~-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class PasswordInUrlError(InvalidInputError):
    hint = "Give credentials as a header: sendonce remote add URL -H 'Authorization: ...'"


class Remote(msgspec.Struct, frozen=True, omit_defaults=True):
    url: str
    headers: dict[str, str] = {}
    sendonce_server: bool = False
    account: str | None = None  # The headers are this account's, and go with its items alone.

    @property
    def owner(self) -> str | None:
        """Of those items. Accounts of one name on two servers are not the same."""
        return self.account and f"{self.account} at {self.url}"

    def covers(self, url: str) -> bool:
        return f"{url}/".startswith((f"{self.url}/", f"{self.url}?"))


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
        found = [remote for remote in self.all() if remote.covers(url)]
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


def checked_url(url: str) -> str:
    """In the one spelling by which prefixes are compared. No error repeats a password."""
    found = _URL.fullmatch(url.strip())
    if found is None:
        raise InvalidInputError("The URL must start with https:// or http://.")
    scheme, authority, path = found[1].lower(), found[2].lower(), found[3]
    host = _HOST.fullmatch(authority)
    # A password with a slash in it ends the authority early, and leaves it malformed.
    if host is None and "@" in url:
        raise PasswordInUrlError("The URL holds a user name or password, which would be stored.")
    port = int(host[2] or _DEFAULT_PORTS[scheme]) if host else 0
    if host is None or not 0 < port < 65536:
        raise InvalidInputError("The URL's host or port is not valid.")
    if found[4] or re.search(r"[\s\\]", path):
        raise InvalidInputError("In a URL, write a space as %20, # as %23 and \\ as %5C.")
    url = f"{scheme}://{host[1]}{'' if port == _DEFAULT_PORTS[scheme] else f':{port}'}{path}"
    parse_target(url)
    return url


def checked_prefix(url: str) -> str:
    if "?" in (prefix := checked_url(url)):
        raise InvalidInputError("This URL is a prefix, so it cannot have a query (?...).")
    return prefix.rstrip("/")
