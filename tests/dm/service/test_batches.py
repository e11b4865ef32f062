"""A real outbox's backlog, on its way into the service."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sendonce import Http, Outbox
from sendonce.db import CommitUnknownError
from sendonce.dm.service.records import drafts, events
from tests.support.dm import PASSWORD, refusal
from tests.support.servers import eventually


def entry(key, to, body, end="messages", method="POST", **headers):
    path = f"/api/v1/conversations/{to}/{end}"
    return {
        "method": method,
        "path": path,
        "key": key,
        "lane": str(to),
        "headers": headers,
        "body": body,
    }


def statuses(caller, entries):
    answer = caller.post("/batch", json={"requests": entries}).raise_for_status()
    return [response["status"] for response in answer.json()["responses"]]


def test_a_backlog_of_thousands_passes_once_and_in_order(dm, ada, bob, cy, tmp_path):
    texts = [str(number) for number in range(1000 if dm.database.engine == "sqlite" else 250)]
    http = Http(dm.url, headers={"Authorization": f"Bearer {ada.token}"}, sendonce_server=True)
    with Outbox(tmp_path / "outbox.db", http) as outbox:
        for friend in (bob, cy):
            payloads = [{"message_content": text} for text in texts]
            outbox.add_many(
                f"POST /api/v1/conversations/{friend}/messages", payloads, lane=friend.id
            )
        outbox.flush()
        assert outbox.counts()["sent"] == 2 * len(texts)
    assert bob.texts(ada) == cy.texts(ada) == texts


@pytest.mark.parametrize(("text", "status"), [("", 422), (1, 400)])
def test_a_refusal_stops_its_own_lane_and_undoes_nothing_else(ada, bob, cy, text, status):
    entries = [
        entry("1", bob, {"message_content": "One"}),
        entry("2", bob, {"message_content": text}),
        entry("3", bob, {"message_content": "Three"}),
        entry("4", cy, {"message_content": "Four"}),
    ]
    assert statuses(ada, entries) == [201, status, None, 201]
    assert (bob.texts(ada), cy.texts(ada)) == (["One"], ["Four"])
    assert ada.try_send(bob, "One", key="1").headers["idempotent-replayed"] == "true"


def test_drafts_sends_and_receipts_share_a_batch(ada, bob):
    entries = [
        entry("1", bob, {"message_content": "Hi"}, "draft", "PUT", **{"if-match": "0"}),
        entry("2", bob, {"message_content": "Hi"}),
        entry("3", bob, {"status": "read"}, "receipts"),
        entry("4", bob, {}, "draft", "DELETE"),
    ]
    assert statuses(ada, entries) == statuses(ada, entries) == [200, 201, 200, 204]
    assert (bob.texts(ada), ada.draft(bob)) == (["Hi"], None)


def test_each_request_of_a_batch_needs_the_sign_in(dm, ada, bob):
    dm.revoke(ada)
    entries = [entry("1", bob, {"message_content": "Hi"})]
    assert statuses(ada, entries) == statuses(dm.caller(), entries) == [401]


def test_a_runaway_account_is_slowed_and_others_are_not(dm, ada, bob, monkeypatch):
    monkeypatch.setattr(dm.node.writes, "uses", 2)
    monkeypatch.setattr(dm.node.writes, "_ends_at", float(2**40))
    entries = [entry(str(number), bob, {"message_content": "Hi"}) for number in range(4)]
    assert statuses(ada, entries) == [201, 201, 429, None]

    alone = ada.try_send(bob, "Hi", key="k")
    assert (*refusal(alone), alone.headers["idempotency-key"]) == (429, "rate_limited", "k")
    assert int(alone.headers["retry-after"]) > 0
    assert bob.send(ada, "Slow down")["seq"] == 3


def test_a_runaway_program_stops_no_emergency_and_can_be_revoked(dm, ada, bob, monkeypatch):
    runaway = ada.post("/tokens").json()
    monkeypatch.setattr(dm.node.writes, "uses", 0)
    assert refusal(ada.try_send(bob, "Hi")) == (429, "rate_limited")

    assert ada.keyed(f"/conversations/{bob}/emergency", {"text": "Help"}).status_code == 201
    assert ada.delete(f"/tokens/{runaway['id']}").status_code == 204
    change = {"current_password": PASSWORD, "password": PASSWORD.upper()}
    assert ada.post("/password", json=change).status_code == 204
    assert ada.delete("/session").status_code == 204


def test_a_fault_of_ours_is_blamed_on_its_own_request(ada, bob, monkeypatch):
    def fail_on_two(tx, conversation, sent, *_):
        assert sent.content.message_content != "2"

    monkeypatch.setattr(drafts, "remove_sent", fail_on_two)
    entries = [entry(text, bob, {"message_content": text}) for text in "123"]
    assert statuses(ada, entries) == [201, 500, None]
    assert bob.texts(ada) == ["1"]


def test_a_send_that_may_have_been_stored_is_never_called_not_run(dm, ada, bob, monkeypatch):
    async def commit_and_lose_the_answer(work):
        dm.node.database.transact(work)
        raise CommitUnknownError("The connection broke.")

    entries = [entry(text, bob, {"message_content": text}) for text in "123"]
    with monkeypatch.context() as patch:
        patch.setattr(dm.node.database, "transact_async", commit_and_lose_the_answer)
        assert refusal(ada.post("/batch", json={"requests": entries})) == (503, "unavailable")
    assert statuses(ada, entries) == [201] * 3
    assert bob.texts(ada) == list("123")


@pytest.mark.parametrize("location", ["postgresql"], indirect=True)  # SQLite has one writer.
def test_a_lane_of_several_conversations_holds_no_lock_while_it_waits(dm, ada, bob, cy):
    entries = [entry(to.id, to, {"message_content": "Hi"}) | {"lane": "all"} for to in (bob, cy)]

    def busy_with_cy(tx):
        events.lock(tx, [cy.id])
        sending = threads.submit(statuses, ada, entries)
        assert eventually(lambda: bob.texts(ada))
        return sending

    with ThreadPoolExecutor() as threads:
        assert dm.database.transact(busy_with_cy).result() == [201, 201]
