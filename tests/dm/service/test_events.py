from functools import partial
from itertools import islice, takewhile

from sendonce.dm.service.records.feed import PAGE_SIZE
from sendonce.dm.service.routes import events as route
from tests.support.dm import at_once, refusal
from tests.support.servers import eventually


def since(caller, last_event_id):
    with caller.events(last_event_id) as events:
        return list(takewhile(lambda event: event[1] != "ready", events))


def draft_state(to, revision, draft):
    nothing_else = {"displaced": [], "missing_files": []}
    return {"address": to.id, "revision": revision, "draft": draft, **nothing_else}


def test_a_new_stream_starts_now_and_hears_every_kind(ada, bob, unique):
    bob.send(ada, "Before")
    with ada.events() as events:
        assert next(events) == (1, "ready", {"account": ada.id, "heartbeat_seconds": 15})

        draft = ada.save_draft(bob, "Hi", 0).json()
        assert next(events) == (2, "draft", draft_state(bob, 1, draft))

        message = ada.send(bob, "Hi")
        assert next(events) == (3, "message", message)
        assert next(events) == (4, "draft", draft_state(bob, 2, None))

        bob.receipt(ada, "delivered")
        receipt = {"address": bob.id, "unread_count": 1, "delivered_seq": 2, "read_seq": 0}
        receipt |= {"last_seq": 2, "my_delivered_seq": 0, "my_read_seq": 0}
        receipt |= {"unread_emergency_seq": None}
        assert next(events) == (5, "receipt", receipt)

        ada.receipt(bob, "read")
        receipt |= {"unread_count": 0, "my_delivered_seq": 2, "my_read_seq": 2}
        assert next(events) == (6, "receipt", receipt)

        group = bob.group(unique("crew"), ada)
        assert next(events) == (7, "conversation", ada.fetch(f"/conversations/{group}"))


def test_a_stream_resumes_after_any_id_on_another_node(other_node, ada, bob):
    texts = [str(number) for number in range(PAGE_SIZE + 3)]
    for text in texts:
        bob.send(ada, text)
    elsewhere = other_node.caller(ada.id, ada.token)

    for last in (0, 3, len(texts)):
        assert [data["message_content"] for *_, data in since(elsewhere, last)] == texts[last:]


def test_no_event_is_skipped_while_many_write_on_two_nodes(dm, other_node, ada, unique):
    senders = [node.person(unique("sender")) for node in (dm, other_node) * 4]
    heard = []

    def write(sender):
        return [sender.send(ada, str(number))["id"] for number in range(6)]

    def listen_and_keep_reconnecting():
        while len(heard) < 48:
            with ada.events(heard[-1][0] if heard else 0) as events:
                messages = (event for event in events if event[1] == "message")
                heard.extend(islice(messages, 6))

    *written, _ = at_once(*(partial(write, s) for s in senders), listen_and_keep_reconnecting)
    assert [event_id for event_id, *_ in heard] == list(range(1, 49))
    assert {data["id"] for *_, data in heard} == {each for ids in written for each in ids}


def test_a_write_on_one_node_wakes_a_stream_on_the_other(other_node, ada, bob, monkeypatch):
    monkeypatch.setattr(route, "HEARTBEAT_SECONDS", 3600)
    with other_node.caller(ada.id, ada.token).events() as events:
        next(events)
        for text in ("One", "Two", "Three"):
            bob.send(ada, text)
            assert next(events)[2]["message_content"] == text


def test_only_the_latest_change_of_a_draft_is_replayed(ada, bob):
    for version in range(3):
        draft = ada.save_draft(bob, str(version), version).json()
    assert since(ada, 0) == [(3, "draft", draft_state(bob, 3, draft))]


def test_a_receipt_that_moves_nothing_tells_nobody(ada, bob, cy, unique):
    group = ada.group(unique("crew"), bob, cy)
    ada.send(group, "All")
    bob.receipt(group, "read"), bob.receipt(group, "read")
    assert since(ada, 2) == []


def test_an_id_from_the_future_asks_for_a_fresh_start(ada, bob):
    bob.send(ada, "Hi")
    assert since(ada, 99) == [(1, "reset", {})]


def test_a_stream_ends_with_its_token(dm, ada, bob, monkeypatch):
    monkeypatch.setattr(route, "HEARTBEAT_SECONDS", 3600)
    with ada.events() as events:
        next(events)
        dm.revoke(ada)
        bob.send(ada, "Not for a thief")
        assert list(events) == []


def test_a_stream_whose_client_has_left_is_forgotten(dm, ada):
    with ada.events() as events:
        next(events)
        assert dm.node.watcher._listeners
    assert eventually(lambda: not dm.node.watcher._listeners)


def test_a_quiet_stream_has_heartbeats_that_a_page_can_see(ada, monkeypatch):
    monkeypatch.setattr(route, "HEARTBEAT_SECONDS", 0.01)
    with ada.events() as events:
        assert list(islice(events, 1, 3)) == [(0, "heartbeat", {})] * 2


def test_an_event_source_can_name_its_account_and_its_start(ada, bob):
    assert refusal(ada.get("/events", params={"owner": bob.id})) == (401, "wrong_owner")
    bob.send(ada, "One"), bob.send(ada, "Two")
    for headers, first in [({}, "id: 1"), ({"last-event-id": "1"}, "id: 2")]:
        params = {"owner": ada.id, "after": 0}
        with ada.stream("GET", "/events", params=params, headers=headers) as answer:
            assert next(answer.iter_lines()) == first
