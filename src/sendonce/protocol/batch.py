"""Many keyed requests in one. docs/protocol.md describes the format."""

import re
import zlib
from collections.abc import Sequence

import msgspec

from sendonce.errors import InvalidInputError
from sendonce.protocol.headers import WRITTEN_AT, checked_headers, media_type
from sendonce.rules.item import MAX_ANSWER_BYTES, Answer

HEADER = "sendonce-batch"
MAX_REQUESTS = 1000
MAX_BYTES = 1024 * 1024
METHODS = frozenset(("POST", "PUT", "PATCH", "DELETE"))
# All other headers travel on the batch itself, where a proxy can check them. Inside, a client
# could forge those that a proxy vouches for, such as X-Forwarded-User.
INNER_HEADERS = frozenset(
    ("content-type", WRITTEN_AT, "if-match", "if-none-match", "if-unmodified-since")
)

_PATH = re.compile(r"/(?!/)[!\"$-\[\]-~]*")
_GZIP = 16 + zlib.MAX_WBITS
_ABSENT = msgspec.Raw()


class TooLargeError(InvalidInputError):
    pass


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    method: str
    path: str  # With the query, percent-encoded.
    key: str
    lane: str | None = None
    headers: dict[str, str] = {}
    body: msgspec.Raw = _ABSENT  # JSON, byte for byte.


class Reply(msgspec.Struct, omit_defaults=True, gc=False):
    key: str
    status: int | None  # None: not run.
    headers: dict[str, str] = {}
    body: msgspec.Raw = _ABSENT
    body_base64: bytes = b""  # For a body that is not JSON, or is cut short.
    truncated: bool = False


class _Requests(msgspec.Struct):
    requests: list[Entry]


class _Responses(msgspec.Struct):
    responses: list[Reply]


def is_path(text: str) -> bool:
    """A path on the same origin."""
    return _PATH.fullmatch(text) is not None


def gzipped(data: bytes) -> bytes:
    return zlib.compress(data, level=1, wbits=_GZIP)


def gunzipped(body: bytes, limit: int) -> bytes:
    """Raises `TooLargeError` without unpacking more than `limit` bytes."""
    unpacker = zlib.decompressobj(_GZIP)
    try:
        data = unpacker.decompress(body, limit + 1)
    except zlib.error as error:
        raise InvalidInputError(f"The gzip body is malformed: {error}.") from None
    if len(data) > limit:
        raise TooLargeError(f"The body may be at most {limit} bytes once unpacked.")
    if not unpacker.eof or unpacker.unused_data:
        raise InvalidInputError("The gzip body is malformed: it is not one whole stream.")
    return data


def encode_requests(entries: list[Entry]) -> bytes:
    return msgspec.json.encode(_Requests(entries))


def decode_requests(body: bytes, is_gzipped: bool) -> list[Entry]:
    """Checks the whole batch, so that a bad one is refused before any of it runs."""
    body = gunzipped(body, MAX_BYTES) if is_gzipped else body
    try:
        entries = msgspec.json.decode(body, type=_Requests).requests
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidInputError(f"The batch is malformed: {error}.") from None
    if len(entries) > MAX_REQUESTS:
        raise TooLargeError(f"A batch may hold at most {MAX_REQUESTS} requests.")
    for number, entry in enumerate(entries):
        try:
            _check(entry)
        except InvalidInputError as error:
            raise InvalidInputError(f"In requests[{number}]: {error}") from None
    return entries


def reply_with(key: str, answer: Answer) -> Reply:
    body, media = answer.body, media_type(answer.headers)
    if len(body) <= MAX_ANSWER_BYTES and media.endswith(("/json", "+json")) and _is_json(body):
        return Reply(key, answer.status, answer.headers, msgspec.Raw(body))
    is_cut = len(body) > MAX_ANSWER_BYTES
    return Reply(key, answer.status, answer.headers, _ABSENT, body[:MAX_ANSWER_BYTES], is_cut)


def encode_responses(replies: list[Reply]) -> bytes:
    return msgspec.json.encode(_Responses(replies))


def decode_responses(body: bytes, keys: Sequence[str]) -> list[Answer | None] | None:
    """For each key its answer, or None if it was not run. None if this is no answer to them."""
    try:
        replies = msgspec.json.decode(body, type=_Responses).responses
    except (ValueError, RecursionError):
        return None
    if [reply.key for reply in replies] != list(keys):
        return None
    return [None if reply.status is None else _answer_in(reply) for reply in replies]


def _answer_in(reply: Reply) -> Answer:
    body = bytes(reply.body) or reply.body_base64
    is_cut = reply.truncated or len(body) > MAX_ANSWER_BYTES
    return Answer(body[:MAX_ANSWER_BYTES], reply.status, reply.headers, is_cut)


def _check(entry: Entry) -> None:
    if entry.method not in METHODS:
        raise InvalidInputError(f"The method must be one of {', '.join(sorted(METHODS))}.")
    if not is_path(entry.path):
        raise InvalidInputError("The path must start with one slash, and be percent-encoded.")
    if not (entry.key.isascii() and entry.key.isprintable()):
        raise InvalidInputError("The key must be one line of ASCII text.")
    entry.headers = checked_headers(entry.headers)
    if misplaced := entry.headers.keys() - INNER_HEADERS:
        raise InvalidInputError(f"The header {min(misplaced)[:100]} belongs on the batch itself.")


def _is_json(body: bytes) -> bool:
    try:
        msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return False
    return True
