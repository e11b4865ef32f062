"""Validating and normalising the URLs that people type."""

import re

from sendonce import InvalidInputError
from sendonce.protocol.target import parse_target

_URL = re.compile(r"((?a:https?))://([^/?#]*)([^#]*)(#.*)?", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"([\w.~-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class PasswordInUrlError(InvalidInputError):
    hint = "Give credentials as a header: sendonce remote add URL -H 'Authorization: ...'"


def checked_url(url: str) -> str:
    """Return `url` normalised, so that it can be compared with a remote's prefix.

    Raises `InvalidInputError`, whose message never quotes a password.
    """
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
    path = path.replace("{", "%7B").replace("}", "%7D")  # In a kind, {name} is a parameter.
    url = f"{scheme}://{host[1]}{'' if port == _DEFAULT_PORTS[scheme] else f':{port}'}{path}"
    parse_target(url)
    return url


def checked_prefix(url: str) -> str:
    """Like `checked_url`, for a remote's prefix: `url` may have no query, and loses a final "/"."""
    if "?" in (prefix := checked_url(url)):
        raise InvalidInputError("This URL is a prefix, so it cannot have a query (?...).")
    return prefix.rstrip("/")
