"""From an HTTP answer to an outcome, by the table in `meanings`."""

import re
from collections.abc import Iterator, Mapping
from functools import cache

import msgspec

from sendonce.protocol.headers import KEY, media_type, parse_key, parse_retry_after, parse_seconds
from sendonce.protocol.meanings import (
    CODE_PATHS,
    MEANINGS,
    RESET_HEADERS,
    WORD_PATHS,
    Fact,
    Meaning,
)
from sendonce.rules.item import Answer
from sendonce.rules.outcome import Outcome

_PAGE_TYPES = ("text/html", "application/xhtml+xml", "")
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*[{\["]')
_TAG = re.compile(rb"<(!doctype\s|!--|/?[a-z][a-z0-9]*[\s/>])", re.IGNORECASE)
_EPOCH_SECONDS = 1e9  # A larger number is a time, not a length of time.


def classify_response(
    answer: Answer,
    *,
    now: float | None = None,
    must_echo: str | None = None,
    plain_http: bool = True,
    may_be_running: bool = False,
    may_be_deleted: bool = False,
) -> Outcome:
    """What an HTTP answer means for the item.

    Args:
        answer: The status, headers and body. The request must not have followed redirects.
        now: The time, in seconds since the epoch. Without it, a wait that is given as a date is
            obeyed only if the answer has a `Date`.
        must_echo: The item's key, if the server is sendonce's and so must repeat it.
        plain_http: The answer may have come without TLS, where a captive portal can give a web
            page in the server's place. Give False for https.
        may_be_running: The server may still be at work on an earlier attempt, as
            `attempt.may_be_running` tells.
        may_be_deleted: The request is a DELETE, and an earlier attempt may have been carried out,
            as `attempt.may_have_run` tells.
    """
    status, headers = answer.status or 0, {**answer.headers}  # A plain dict is quicker to read.
    facts: set[Fact] = set()
    if (echo := headers.get(KEY)) and must_echo in (None, parse_key(echo)):
        facts.add("echo")
    elif plain_http and is_page(answer):
        facts.add("page")
    if must_echo is not None:
        facts.add("must_echo")
    if may_be_running:
        facts.add("may_be_running")
    if may_be_deleted:
        facts.add("may_be_deleted")
    if status == 410 and "gone" in _values_at(_document(answer), ("code",)):
        facts.add("erased")
    codes, words = ([], "") if 200 <= status < 300 else _explanation(answer)
    for row in _rows_for(status):
        if (
            facts.issuperset(row.facts)
            and (not row.headers or _has_headers(headers, row.headers))
            and (not row.codes or any(code in row.codes for code in codes))
            and (not row.phrase or row.phrase in words.lower())
        ):
            break
    if row.outcome == "sent":
        return Outcome("sent", answer=answer)
    error = f"HTTP {status}: {words}" if words else f"HTTP {status}"
    return Outcome(
        row.outcome,
        f"{error[:700].rstrip('.')}. {row.note}" if row.note else error,
        answer,
        _wait(headers, row, now),
        may_be_running=row.may_be_running,
        pause=row.pause,
    )


def is_page(answer: Answer) -> bool:
    """Many frameworks label any text as HTML, so only a body with markup is a web page."""
    if _JSON_START.match(answer.body) or (media := media_type(answer.headers)) not in _PAGE_TYPES:
        return False
    # The markup may be in the part that did not arrive.
    return bool(_TAG.search(answer.body) or (media and answer.truncated and not answer.body))


@cache
def _rows_for(status: int) -> list[Meaning]:
    return [row for row in MEANINGS if status in row.statuses or status // 100 in row.statuses]


def _has_headers(headers: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(
        name in headers and value in ("*", headers[name].strip().lower())
        for name, value in wanted.items()
    )


def _wait(headers: Mapping[str, str], row: Meaning, now: float | None) -> float | None:
    # A time is read against the server's own clock where it gave one, since ours may be wrong.
    now = parse_retry_after(headers.get("date"), 0.0) or now
    wait = parse_retry_after(headers.get("retry-after"), now)
    # An answer may tell of a quota that is not the limit which was met.
    is_spent = headers.get("x-ratelimit-remaining", "0").strip() == "0"
    if wait is None and row.pause == "rate_limit" and is_spent:
        resets = (parse_seconds(headers.get(name, "")) for name in RESET_HEADERS)
        wait = next((each for each in resets if each is not None), None)
        if wait is not None and wait > _EPOCH_SECONDS:
            wait = None if now is None else wait - now
    return row.wait if wait is None else wait


def _explanation(answer: Answer) -> tuple[list[str], str]:
    """The codes of an error, in lower case, and its words."""
    if 300 <= (answer.status or 0) < 400:
        return [], f"redirected to {answer.headers.get('location', 'nowhere')}"
    document = _document(answer)
    codes = [
        str(code).lower()
        for path in CODE_PATHS
        for code in _values_at(document, path)
        if type(code) in (str, int)
    ]
    found = (each for path in WORD_PATHS for each in _values_at(document, path))
    words = next((each for each in found if isinstance(each, str)), None)
    if words is None and not is_page(answer):
        words = " ".join(answer.body[:2000].decode(errors="replace").split())
    return codes, words or ""


def _document(answer: Answer) -> object:
    try:
        return msgspec.json.decode(answer.body.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, RecursionError):
        return None


def _values_at(value: object, path: tuple[str, ...]) -> Iterator[object]:
    if not path:
        yield value
    elif path[0] == "*":
        for each in value if isinstance(value, list) else ():
            yield from _values_at(each, path[1:])
    elif isinstance(value, dict) and path[0] in value:
        yield from _values_at(value[path[0]], path[1:])
