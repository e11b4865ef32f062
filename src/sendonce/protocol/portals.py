"""Telling whether two answers are the same captive portal's."""

import re
import zlib

from sendonce.protocol.classify import is_page
from sendonce.rules.item import Answer

# A portal may put the URL that was asked for, a time or a session's number in its answer.
_VARYING = re.compile(rb"[0-9/%]")
_QUERY = re.compile(r"[?#;]")
_UNSEEN = (b"script", b"style")


def portal_mark(answer: Answer) -> str | None:
    """A checksum of what stays the same in a redirect or a web page. None for any other answer."""
    status = answer.status or 0
    if 300 <= status < 400 and "location" in answer.headers:
        lasting = _QUERY.split(answer.headers["location"])[0].encode()
    elif status in (200, 203) and is_page(answer):
        lasting = b" ".join(word for word in _words_of(answer.body) if not _VARYING.search(word))
    else:
        return None
    # A portal may redirect a POST with one status, and a GET with another.
    return f"{zlib.crc32(lasting, status // 100):08x}"


def _words_of(page: bytes) -> list[bytes]:
    """The words that a reader would see."""
    first, *rest = page.lower().split(b"<")
    texts = [piece.partition(b">")[2] for piece in rest if not piece.startswith(_UNSEEN)]
    return b" ".join([first, *texts]).split()
