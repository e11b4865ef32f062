"""Stores that the first release wrote. Every later one must open them whole."""

import json
import shutil

import pytest

from sendonce import Answer, Outbox
from sendonce.db import connect
from sendonce.server import create_tables, handle_idempotent
from sendonce.testing import FakeClock
from tests.formats.contents import (
    ERASED,
    FILE,
    FOLDER,
    LARGE_PAYLOAD,
    MADE_AT,
    ODD_VALUES,
    REQUESTS,
    keyed,
)
from tests.formats.page import calling
from tests.support.dm import PASSWORD, running


@pytest.fixture
def kept(tmp_path):
    return lambda name: shutil.copyfile(FOLDER / name, tmp_path / name)


def test_the_outbox_shows_every_item_as_it_was(kept):
    path = kept("outbox.sqlite3")
    with connect(path) as database:
        assert database.read(lambda tx: tx.execute("SELECT id FROM sendonce_arrivals"))
    with Outbox(path, clock=FakeClock(MADE_AT + 10)) as outbox:
        items = list(outbox.items())
        assert [(item.payload, item.status, item.reason, item.touched) for item in items] == [
            (None, "sent", None, True),
            ("refused", "stuck", "refused", True),
            ("conflict", "stuck", "conflict", True),
            ("exhausted", "stuck", "attempts_exhausted", True),
            ("unreachable", "stuck", "unreachable", True),
            ("delayed", "waiting", None, True),
            ("offline", "waiting", None, False),
            (ODD_VALUES, "waiting", None, True),
            (LARGE_PAYLOAD, "waiting", None, False),
            (None, "waiting", None, False),
            ("held", "needs_confirmation", "held", False),
            ("too old", "needs_confirmation", "too_old", False),
            ("approved", "waiting", None, False),
            ("sending", "sending", None, True),
            ("unfiled", "waiting", None, False),
            ("unfiled too", "waiting", None, False),
        ]
        counts = {"sent": 1, "stuck": 4, "waiting": 8, "needs_confirmation": 2, "sending": 1}
        assert outbox.counts() == counts | {"dropped": 0}
        sent, refused, _, exhausted, _, delayed, offline, given, *_ = items
        assert sent.answer == Answer(b'{"id": 1}', 201, {"location": "/notes/1"})
        assert sent.written_at.timestamp() == MADE_AT
        assert (refused.last_error, refused.answer.status) == ("In the server's words.", 422)
        assert exhausted.attempts == 1
        assert delayed.next_try_at.timestamp() == pytest.approx(MADE_AT + 600, abs=5)
        assert offline.offline_cause == "No route to host"
        assert (given.key, given.kind, given.headers) == ("given-key", "PUT /notes/1", {"a": "b"})
        assert given.waits_behind == items[-1].waits_behind == refused.key
        assert [item.payload for item in outbox.items(owner="ada")] == ["sending"]

        outbox.add("PUT /notes/1", ODD_VALUES, key="given-key", headers={"a": "b"})
        assert outbox.counts() == counts | {"dropped": 0}


def test_the_outbox_sends_all_that_it_holds_under_the_same_keys(kept):
    attempts = []

    def send(attempt):
        attempts.append((attempt.key, attempt.lane, attempt.payload or attempt.body))
        return "sent"

    with Outbox(kept("outbox.sqlite3"), send, clock=FakeClock(MADE_AT + 3600)) as outbox:
        keys = {
            item.key for item in outbox.items() if item.reason != "conflict" and not item.sent_at
        }
        results = outbox.retry_many(item.key for item in outbox.items("stuck"))
        outbox.approve_many(item.key for item in outbox.items("needs_confirmation"))
        assert outbox.flush().sent + outbox.flush("ada").sent == 15
    keys |= {result.key for result in results if result.new_key}
    assert sorted(key for key, _, _ in attempts) == sorted(keys)
    lane = ["refused", ODD_VALUES, LARGE_PAYLOAD, FILE, "approved", "unfiled", "unfiled too"]
    assert [content for _, name, content in attempts if name == "refused"] == lane


def test_key_records_still_know_their_requests(kept):
    def answer(request):
        def handler(tx, request):
            pytest.fail("It ran again.")

        return database.transact(lambda tx: handle_idempotent(tx, request, handler))

    with connect(kept("keys.sqlite3")) as database:
        create_tables(database)
        for first, respelled in REQUESTS:
            for response in (answer(first), answer(respelled)):
                assert (response.status, json.loads(response.body)) == (201, {"for": first.owner})
                assert ("location", f"/notes/{first.key}") in response.headers
        assert answer(ERASED).status == 410
        assert answer(keyed("json", b"[]")).status == 422


def without_new_fields(value, like):
    if isinstance(like, dict):
        return {name: without_new_fields(value[name], like[name]) for name in like}
    if isinstance(like, list):
        return [without_new_fields(*pair) for pair in zip(value, like, strict=True)]
    return value


def test_dm_answers_as_it_did_and_goes_on(kept):
    then = json.loads((FOLDER / "dm.json").read_text())
    with running(kept("dm.sqlite3")) as dm:
        ada = dm.caller("c:ada", then["token"])
        for path, answer in then["answers"].items():
            assert without_new_fields(ada.fetch(path), answer) == answer, path
        assert ada.get(f"/files/{then['file']}").content == b"a file"
        assert dm.caller().post("/session", json={"id": "bob", "password": PASSWORD}).is_success
        assert ada.send("c:bob", "Hello", key="first-message")["seq"] == 1
        assert ada.send("c:bob", "And now")["seq"] == 5
        assert ada.texts("c:bob") == ["Hello", "café 😀", "", "Help", "And now"]
        assert ada.draft("g:crew")["message_content"] == "Half a thought"


@pytest.mark.parametrize("store", ["indexedDb", "keyValue"])
def test_the_browser_shows_and_sends_all_that_it_holds(browser, store):
    with calling(browser, MADE_AT + 60) as call:
        call("restore", json.loads((FOLDER / "browser.json").read_text()))
        found = call("drain", store)
    files = ["a file"] * (store == "indexedDb")
    shown, sent = found["shown"], found["sent"]
    assert [(item["payload"], item["status"], item["reason"]) for item in shown] == [
        (None, "sent", None),
        ("refused", "stuck", "refused"),
        ("conflict", "stuck", "conflict"),
        ("retry", "waiting", None),
        ({"text": "café 😀"}, "waiting", None),
        ("held", "needs_confirmation", "held"),
        *[(None, "waiting", None) for _ in files],
        ("sending", "waiting", None),
    ]
    assert shown[0]["answer"]["status"] == 201
    assert (shown[3]["attempts"], shown[3]["lastError"]) == (1, "In the server's words.")
    assert shown[5]["headers"] == {"if-match": "7"}
    assert shown[-1]["touched"] and found["againId"] == shown[4]["id"]

    assert found["counts"]["sent"] == len(shown) == len(sent) + 1
    same_keys = {item["key"] for item in shown[1:] if item["reason"] != "conflict"}
    assert same_keys < {each["key"] for each in sent}
    lane = [each["content"] for each in sent if each["lane"] == "refused"]
    assert lane == ["refused", {"text": "café 😀"}, *files]
