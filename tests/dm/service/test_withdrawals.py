"""Withdrawing a request, and sending one gzipped."""

import gzip
import hashlib
import json

from sendonce import Answer
from sendonce.dm.service.app import MAX_JSON_BYTES
from sendonce.dm.service.withdrawals import KEYED_ROUTES
from sendonce.protocol import withdrawal
from tests.support.dm import refusal


def withdraw(caller, path, key, method="POST"):
    method, path, headers = withdrawal.request_for(method, path, key, {})
    answer = caller.request(method, path, headers=headers)
    return withdrawal.read_answer(
        Answer(answer.content, answer.status_code, dict(answer.headers)), key
    )


def test_a_withdrawn_message_never_arrives(dm, ada, bob):
    path = f"/conversations/{bob}/messages"
    assert withdraw(dm.caller(), path, "k").outcome.pause == "credentials"
    assert withdraw(ada, path, "k").name == withdraw(ada, path, "k").name == "withdrawn"
    assert refusal(ada.try_send(bob, "Hi", key="k")) == (410, "key_withdrawn")
    entry = {
        "method": "POST",
        "path": f"/api/v1{path}",
        "key": "k",
        "body": {"message_content": "Hi"},
    }
    assert ada.post("/batch", json={"requests": [entry]}).json()["responses"][0]["status"] == 410
    assert bob.texts(ada) == []
    assert bob.try_send(ada, "My own key", key="k").status_code == 201


def test_a_message_that_arrived_is_answered_as_it_was(ada, bob):
    sent = ada.try_send(bob, "Hi", key="k").json()
    verdict = withdraw(ada, f"/conversations/{bob.id.upper()}/messages", "k")
    assert (verdict.name, verdict.outcome.answer.json()) == ("recorded", sent)


def test_an_emergency_can_be_withdrawn_when_other_writes_are_used_up(dm, ada, bob, monkeypatch):
    monkeypatch.setattr(dm.node.writes, "uses", 0)
    assert withdraw(ada, f"/conversations/{bob}/messages", "a").name == "later"
    assert withdraw(ada, f"/conversations/{bob}/emergency", "b").name == "withdrawn"


def test_just_the_routes_that_keep_keys_can_be_withdrawn_from(dm, ada):
    assert withdraw(ada, "/tokens", "k").name == "unsupported"
    for path, operations in ada.get(f"{dm.url}/api/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            takes_key = "Idempotency-Key" in [
                each["name"] for each in operation.get("parameters", [])
            ]
            assert bool(KEYED_ROUTES.fullmatch(f"{method.upper()} {path}")) == takes_key, path


def test_a_gzipped_body_is_the_same_request_within_the_same_limit(ada, bob):
    def send(method, path, body):
        headers = {
            "content-encoding": "gzip",
            "content-type": "application/json",
            "idempotency-key": method,
        }
        return ada.request(method, path, content=gzip.compress(body), headers=headers)

    path = f"/conversations/{bob}/messages"
    assert refusal(send("POST", path, bytes(MAX_JSON_BYTES + 1))) == (413, "body_too_large")
    assert send("POST", path, json.dumps({"message_content": "Hi"}).encode()).status_code == 201
    assert ada.try_send(bob, "Hi", key="POST").headers["idempotent-replayed"] == "true"
    assert (
        send("PUT", f"/files/{hashlib.sha256(b'a file').hexdigest()}", b"a file").json()["size"]
        == 6
    )
