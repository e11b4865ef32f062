"""From an HTTP answer to an outcome."""

from typing import Any, Literal

import msgspec

from sendonce.protocol.headers import KEY, media_type, parse_key, parse_retry_after
from sendonce.rules.item import Answer
from sendonce.rules.outcome import Outcome, OutcomeName

_BUSY_CODES = ("in_progress", "idempotency_key_in_use")
_CONFLICT_CODES = ("key_conflict", "idempotency_error")
_NO_ECHO = "without our Idempotency-Key: is sendonce on that route?"
_PORTAL = "It may come from a captive portal, such as a Wi-Fi sign-in page, or from a proxy"


def classify_response(
    answer: Answer,
    *,
    now: float = 0.0,
    must_echo: str | None = None,
    plain_http: bool = False,
    may_be_running: bool = False,
) -> Outcome:
    """What an answer means for the item.

    `now` is needed for a Retry-After date in an answer without a Date. `must_echo` is the key,
    where the server is known to echo it. `may_be_running`: an earlier attempt went unanswered.
    """
    status, headers = answer.status or 0, answer.headers
    echo = headers.get(KEY, "")
    if 200 <= status < 300:
        if must_echo is not None:
            if parse_key(echo) != must_echo:
                return Outcome.no_answer(f"HTTP {status} {_NO_ECHO} {_PORTAL}.")
        elif plain_http and media_type(headers) == "text/html":
            return Outcome.refused(f"HTTP {status} with a web page, over plain http. {_PORTAL}.")
        return Outcome("sent", answer=answer)

    codes, words = _explanation(answer)
    # Without the echo it is some other API's word for a deleted target, and nothing was done.
    if status == 410 and "gone" in codes and echo and must_echo in (None, parse_key(echo)):
        return Outcome("sent", answer=answer)
    if 300 <= status < 400:
        words = f"redirected to {headers.get('location', 'nowhere')}: a login page or a wrong URL"
    # A date is read against the server's own clock where it gave one, since ours may be wrong.
    server_now = now + (parse_retry_after(headers.get("date"), now) or 0.0)
    retry_after = parse_retry_after(headers.get("retry-after"), server_now)
    return Outcome(
        _name_for(status, codes, may_be_running),
        f"HTTP {status}: {words}" if words else f"HTTP {status}",
        answer,
        retry_after,
        may_be_running=status in (502, 504),
        pause=_pause_for(status, retry_after),
    )


def _pause_for(
    status: int, retry_after: float | None
) -> Literal["rate_limit", "credentials"] | None:
    if status == 429 or (status == 503 and retry_after is not None):
        return "rate_limit"
    return "credentials" if status == 401 else None


def _name_for(status: int, codes: list[str], may_be_running: bool) -> OutcomeName:
    if not 400 <= status < 500 or status in (408, 425, 429):
        return "retry"
    if status == 401 or (status == 409 and any(code in _BUSY_CODES for code in codes)):
        return "busy"
    if any(code in _CONFLICT_CODES for code in codes):
        return "conflict"
    # The IETF draft's "still running" is a 409 that cannot be told from any other.
    return "busy" if status == 409 and not codes and may_be_running else "refused"


def _explanation(answer: Answer) -> tuple[list[str], str]:
    """The codes and the words of an error: a problem document, Stripe's form, or plain text."""
    is_page = media_type(answer.headers) == "text/html"
    text = "" if is_page else " ".join(answer.body[:2000].decode(errors="replace").split())
    try:
        document = msgspec.json.decode(answer.body, type=dict[str, Any])
    except (ValueError, RecursionError):
        return [], text
    codes = [document.get("code")]
    if isinstance(document.get("error"), dict):
        document = document["error"]
        codes = [document.get("code"), document.get("type")]
    words = (document.get(field) for field in ("detail", "message", "error", "title"))
    return (
        [code for code in codes if isinstance(code, str)],
        next((each for each in words if isinstance(each, str)), text),
    )
