import json

import pytest

from sendonce import Answer, classify_response


def answer(status, document=None, **headers):
    return Answer(b"" if document is None else json.dumps(document).encode(), status, headers)


@pytest.mark.parametrize(
    ("statuses", "document", "name"),
    [
        ([200, 201, 202, 204, 299], None, "sent"),
        ([410], {"code": "gone"}, "refused"),
        ([408, 425, 429, 500, 502, 503, 599, 301, 302, 304, 307], None, "retry"),
        ([401], None, "busy"),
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


def test_only_a_bare_409_may_mean_still_running():
    assert classify_response(answer(409), may_be_running=True).name == "busy"
    assert classify_response(answer(409, {"code": "taken"}), may_be_running=True).name == "refused"


@pytest.mark.parametrize(
    ("echo", "name"), [("key-1", "sent"), ('"key-1"', "sent"), ("key-2", "no_answer")]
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
        ("Sun, 06 Nov 1994 08:50:07 GMT", 30),
        ("Sunday, 06-Nov-94 08:50:07 GMT", 30),
        ("Sun Nov  6 08:50:07 1994", 30),
        *[(nonsense, None) for nonsense in ("", "soon", "-5", "nan", "\xb2", "Sun, 99 Nov 1994")],
    ],
)
def test_retry_after_is_read_against_the_servers_own_clock(header, seconds):
    headers = {"retry-after": header, "date": "Sun, 06 Nov 1994 08:49:37 GMT"}
    assert classify_response(Answer(b"", 503, headers), now=1.8e9).retry_after == seconds
