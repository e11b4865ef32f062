"""An item's kind, read as an HTTP request: "METHOD /path", a path for POST, or a whole URL."""

import re
from functools import lru_cache
from typing import NamedTuple

from sendonce.errors import InvalidInputError

_KIND = re.compile(
    r"(?:(?P<method>(?a:[a-z]+)) +)?(?P<origin>(?a:https?)://[^\s/?#\\]+)?(?P<path>[/?][^\s#\\]*)?",
    re.IGNORECASE,
)
_NAMES_A_SERVER = re.compile(r"\s*([a-z]+ +)?https?://", re.IGNORECASE | re.ASCII)
# URL parsers resolve these, which would let a path leave the prefix that credentials are for.
_DOT_SEGMENT = re.compile(r"[^?]*/(\.|%2e){1,2}([/?]|$)", re.IGNORECASE)


class Target(NamedTuple):
    method: str
    origin: str  # Empty for a path.
    path: str  # With the query.


class Server(NamedTuple):
    """What a connection is opened to."""

    is_tls: bool
    host: str  # In ASCII, without brackets.
    port: int


@lru_cache(maxsize=4096)
def parse_target(kind: str) -> Target:
    match = _KIND.fullmatch(kind.strip())
    if match and "@" in (match["origin"] or ""):
        raise InvalidInputError("The URL holds a user name or password. Put them in a header.")
    if not match or not (match["origin"] or match["path"]):
        raise InvalidInputError(
            f'{kind!r} is not a request. Write "POST /path" or "/path", '
            "with spaces, # and backslashes percent-encoded."
        )
    if _DOT_SEGMENT.match(match["path"] or ""):
        raise InvalidInputError(f'The path of {kind!r} may not hold a "." or ".." segment.')
    method = (match["method"] or "POST").upper()
    return Target(method, (match["origin"] or "").lower(), match["path"] or "")


def is_under(url: str, prefix: str) -> bool:
    """By whole segments: /v1 covers /v1/notes and /v1?all, and not /v10."""
    return f"{url}/".startswith((f"{prefix}/", f"{prefix}?"))


def origin_of(kind: str) -> str:
    """The server that a kind names, such as "https://example.com"; or "" if it names none."""
    return parse_target(kind).origin if _NAMES_A_SERVER.match(kind) else ""
