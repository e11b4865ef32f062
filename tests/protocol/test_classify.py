import json

import pytest

from sendonce import Answer, classify_response
from sendonce.protocol.meanings import MEANINGS, SOURCES


def answer(status, document=None, **headers):
    return Answer(b"" if document is None else json.dumps(document).encode(), status, headers)


@pytest.mark.parametrize(
    ("statuses", "document", "name"),
    [
        ([200, 201, 202, 204, 299], None, "sent"),
        ([410], {"code": "gone"}, "refused"),
        ([408, 421, 423, 425, 429, 500, 502, 503, 529, 599, 600, 999, None], None, "retry"),
        ([300, 301, 302, 303, 304, 307, 308], None, "unclear"),
        ([401, 407, 511], None, "busy"),
        ([409, 422], {"status": 422, "errorCode": "704"}, "busy"),
        ([409, 422], {"errorCode": 704}, "busy"),
        ([409], {"details": [{"issue": "PREVIOUS_REQUEST_IN_PROGRESS"}]}, "busy"),
        ([409], {"title": "A request is outstanding for this Idempotency-Key"}, "busy"),
        ([422], {"title": "Idempotency-Key is already used"}, "conflict"),
        ([400], {"errors": [1, {"code": "IDEMPOTENCY_KEY_REUSED"}]}, "conflict"),
        ([422], {"details": [{"issue": "DUPLICATE_REQUEST_ID"}]}, "conflict"),
        ([403], {"error": {"errors": [{"reason": "userRateLimitExceeded"}]}}, "retry"),
        ([200], {"ok": False, "code": "key_conflict"}, "sent"),
        ([409], {"code": "in_progress"}, "busy"),
        ([409], {"error": {"type": "idempotency_error", "code": "idempotency_key_in_use"}}, "busy"),
        ([409, 422], {"code": "key_conflict"}, "conflict"),
        ([400], {"error": {"type": "idempotency_error"}}, "conflict"),
        ([400, 403, 404, 409, 410, 412, 413, 422], None, "refused"),
        ([404], {"code": "gone"}, "refused"),
        ([400], {"code": ["key_conflict"], "error": 1}, "refused"),
    ],
)
def test_the_table(statuses, document, name):
    assert {classify_response(answer(status, document)).name for status in statuses} == {name}


def test_gone_means_carried_out_only_with_the_echo():
    gone = answer(410, {"code": "gone"}, **{"idempotency-key": "key-1"})
    names = [classify_response(gone, must_echo=key).name for key in (None, "key-1", "key-2")]
    assert names == ["sent", "sent", "refused"]


@pytest.mark.parametrize(
    "document", [{"title": "Gone", "code": "target_gone"}, {"title": "Gone"}, {"code": "GONE"}]
)
def test_a_handlers_own_410_is_a_refusal_though_it_has_the_echo(document):
    refusal = answer(410, document, **{"idempotency-key": "key-1"})
    assert classify_response(refusal, must_echo="key-1").name == "refused"


@pytest.mark.parametrize("document", [None, {"code": "locked"}])
def test_any_409_may_mean_still_running_after_an_attempt_that_may_be(document):
    assert classify_response(answer(409, document), may_be_running=True).name == "busy"
    assert classify_response(answer(409, document)).name == "refused"


def test_what_an_earlier_attempt_may_have_deleted_is_sent_once_it_is_missing():
    names = [classify_response(answer(each), may_be_deleted=True).name for each in (404, 410, 403)]
    assert names == ["sent", "sent", "refused"]


QUOTA = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1800000090"}


@pytest.mark.parametrize(
    ("status", "headers", "expected"),
    [
        (403, {"Retry-After": "7"}, ("retry", "rate_limit", 7)),
        (403, QUOTA, ("retry", "rate_limit", 90)),
        (429, QUOTA, ("retry", "rate_limit", 90)),
        (429, {"RateLimit-Reset": "12"}, ("retry", "rate_limit", 12)),
        (429, QUOTA | {"X-RateLimit-Remaining": "9"}, ("retry", "rate_limit", None)),
        (403, QUOTA | {"X-RateLimit-Remaining": "9"}, ("refused", None, None)),
        (404, QUOTA, ("refused", None, None)),
        (503, {"Retry-After": "7"}, ("retry", "rate_limit", 7)),
        (409, {"Retry-After": "7"}, ("retry", None, 7)),
        (413, {"Retry-After": "7"}, ("refused", None, 7)),
        (400, {"Stripe-Should-Retry": "true"}, ("retry", None, None)),
        (429, {"Stripe-Should-Retry": "false"}, ("refused", None, None)),
        (500, {"Stripe-Should-Retry": "False"}, ("unclear", None, None)),
        (401, {"Stripe-Should-Retry": "false"}, ("busy", "credentials", None)),
        (500, {"Idempotent-Replayed": "true"}, ("conflict", None, None)),
        (402, {"Idempotent-Replayed": "true"}, ("conflict", None, None)),
        (200, {"Idempotent-Replayed": "true"}, ("sent", None, None)),
        (422, {"Transient-Error": "true"}, ("retry", None, None)),
        (511, {}, ("busy", "offline", None)),
    ],
)
def test_headers_add_detail(status, headers, expected):
    outcome = classify_response(Answer(b"", status, headers), now=1.8e9)
    assert (outcome.name, outcome.pause, outcome.retry_after) == expected
    assert outcome.answer.status == status


def test_githubs_secondary_limit_waits_a_minute():
    given = answer(403, {"message": "You have exceeded a secondary rate limit."})
    outcome = classify_response(given)
    assert (outcome.pause, outcome.retry_after) == ("rate_limit", 60)


def test_a_time_is_not_taken_for_a_wait_when_no_clock_is_known():
    assert classify_response(Answer(b"", 403, QUOTA)).retry_after is None


@pytest.mark.parametrize(
    ("body", "media_type", "name"),
    [
        (b"OK", "text/html", "sent"),
        (b"", "text/html", "sent"),
        (b"1 < 2", "text/html", "sent"),
        (b'{"text": "<b>Hello</b>"}', "text/html", "sent"),
        (b"<receipt>7</receipt>", "application/xml", "sent"),
        (b"<h1>Sign in</h1>", "Text/HTML; charset=utf-8", "unclear"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html>", "", "unclear"),
        (b"Please <A HREF=/login>sign in</A>", "application/xhtml+xml", "unclear"),
    ],
)
def test_only_a_body_with_markup_is_a_page_and_by_default_no_success(body, media_type, name):
    given = Answer(body, 200, {"content-type": media_type})
    assert classify_response(given).name == name
    assert classify_response(given, plain_http=False).name == "sent"


def test_every_row_names_a_source_and_every_source_is_used():
    assert {row.source for row in MEANINGS} == set(SOURCES)


@pytest.mark.parametrize(
    ("echo", "name"), [("key-1", "sent"), ('"key-1"', "sent"), ("key-2", "unclear")]
)
def test_a_success_must_echo_the_key_where_that_is_asked(echo, name):
    given = Answer(b"", 200, {"Idempotency-Key": echo})
    assert classify_response(given, must_echo="key-1").name == name


@pytest.mark.parametrize(
    ("body", "media_type", "error"),
    [
        (b'{"title": "Bad", "detail": "No such till"}', "", "HTTP 400: No such till"),
        (b'{"error": {"message": "No such card"}}', "", "HTTP 400: No such card"),
        (b"no such\r\n  till", "text/plain", "HTTP 400: no such till"),
        (b"<html>A long page</html>", "text/html", "HTTP 400"),
        (b'{"detail": "\xff"}', "", 'HTTP 400: {"detail": "\ufffd"}'),
        (b'{"a":' * 13_000, "", ("HTTP 400: " + '{"a":' * 200)[:1000]),
    ],
    ids=["problem", "stripe", "text", "page", "not UTF-8", "deep"],
)
def test_the_error_is_in_the_servers_words(body, media_type, error):
    assert classify_response(Answer(body, 400, {"content-type": media_type})).error == error


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("30", 30),
        ("299.997", 299.997),
        ("Sun, 06 Nov 1994 08:50:07 GMT", 30),
        ("Sunday, 06-Nov-94 08:50:07 GMT", 30),
        ("Sun Nov  6 08:50:07 1994", 30),
        *[(nonsense, None) for nonsense in ("", "soon", "-5", "nan", "\xb2", "Sun, 99 Nov 1994")],
    ],
)
def test_retry_after_is_read_against_the_servers_own_clock(header, seconds):
    headers = {"retry-after": header, "date": "Sun, 06 Nov 1994 08:49:37 GMT"}
    assert classify_response(Answer(b"", 503, headers), now=1.8e9).retry_after == seconds


@pytest.mark.parametrize("code", ['"code": "key_withdrawn", ', ""])
def test_a_410_is_no_success_for_its_title(code):
    answer = Answer(f'{{{code}"title": "Gone"}}'.encode(), 410, {"Idempotency-Key": "k"})
    assert classify_response(answer, must_echo="k").name == "refused"
