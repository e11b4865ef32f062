import pytest

from sendonce import Answer
from sendonce.protocol import withdrawal

PAGE = {"content-type": "text/html"}


def test_it_keeps_the_credentials_and_drops_what_describes_the_content():
    dropped = ["Content-Type", "content-encoding", "If-Match", "X-HTTP-Method-Override", "Expect"]
    headers = dict.fromkeys(dropped, "x") | {"Authorization": "ann", "Idempotency-Key": "k"}
    assert withdrawal.request_for("put", "https://a.example/b?c", "k", headers) == (
        "OPTIONS",
        "https://a.example/b?c",
        {"authorization": "ann", "idempotency-key": "withdraw PUT k", "sendonce-expect": "echo"},
    )


@pytest.mark.parametrize(
    ("status", "headers", "body", "name"),
    [
        (200, {"idempotency-key": "withdrawn k"}, b"", "withdrawn"),
        (201, {"idempotency-key": "recorded k"}, b"{}", "recorded"),
        (200, {"idempotency-key": "withdrawn other"}, b"", "unsupported"),
        (200, {"idempotency-key": "withdraw POST k"}, b"", "unsupported"),
        (200, {"idempotency-key": "k"}, b"", "unsupported"),
        (204, {}, b"", "unsupported"),
        (200, PAGE | {"allow": "POST"}, b"<p>POST</p>", "unsupported"),
        (405, {}, b"", "unsupported"),
        (501, {}, b"", "unsupported"),
        (200, PAGE, b"<h1>Sign in to the Wi-Fi</h1>", "later"),
        (500, {"idempotency-key": "recorded k"}, b"", "later"),
        (409, {}, b'{"code": "in_progress"}', "later"),
        (302, {"location": "/sign-in"}, b"", "later"),
        (401, {}, b"", "later"),
        (429, {}, b"", "later"),
    ],
)
def test_only_a_proof_settles_an_item(status, headers, body, name):
    assert withdrawal.read_answer(Answer(body, status, headers), "k").name == name
