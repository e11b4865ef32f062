"""Waiting for messages, and the commands for groups and displaced drafts."""

import json

from sendonce.dm import Client


def take(dm, *options):
    """The text of the next message, which is then done. None if there is none."""
    found = dm("messages", "next", "--timeout", 0, *options)
    if found.status == 3:
        assert found.error(3)["code"] == "timeout"
        return None
    assert dm("messages", "done", found.ok["id"]).ok
    return found.ok["message_content"]


def test_next_starts_at_the_unread_and_repeats_a_message_until_it_is_done(dm, ada, bob):
    bob.send(ada, "Read before"), ada.receipt(bob, "read")
    first = bob.send(ada, "One")
    ada.send(bob, "My own"), bob.send(ada, "Two")
    assert dm("messages", "next").ok["id"] == first["id"]
    ada.receipt(bob, "read")  # As an agent may do before it crashes.

    assert take(dm) == "One"
    assert dm("messages", "done", first["id"].upper()).ok
    assert dm("messages", "done", "nonsense").error(1)["code"] == "not_found"
    assert [take(dm), take(dm)] == ["Two", None]


def test_waiting_for_one_sender_passes_over_nobody(dm, service, ada, bob):
    cy = service.person("cy")
    group = ada.group("crew", bob, cy)
    for sender, text in [(cy, "C1"), (bob, "B1"), (cy, "C2"), (bob, "B2")]:
        sender.send(group, text)
    assert take(dm, "--from", "C:Bob") == "B1"
    assert [take(dm), take(dm), take(dm, "--from", "c:cy")] == ["C1", "C2", None]
    assert [take(dm), take(dm, "--from", "c:bob")] == ["B2", None]
    assert "c:ada" in dm("messages", "next", "--from", "7").error(2)["message"]


def test_next_waits_for_a_message_and_for_no_longer_than_it_is_told(dm, ada, bob):
    with Client(dm.home) as client:
        assert client.next_message(timeout=0.2) is None
    with dm.popen("messages", "next") as waiting:
        bob.send(ada, "Now")
        assert json.loads(waiting.stdout.read())["message_content"] == "Now"


def test_next_does_not_call_an_outage_an_empty_inbox(dm, link):
    assert take(dm) is None
    link.go_down()
    assert dm("messages", "next", "--timeout", 0).error(1)["code"] == "unreachable"


def test_each_account_has_its_own_position_and_a_restore_resets_it(dm, service, link, ada, bob):
    ada.send(bob, "For Bob"), bob.send(ada, "For Ada")
    assert take(dm) == "For Ada"
    dm("login", link.url, "--token", bob.token)
    assert [take(dm), take(dm)] == ["For Bob", None]

    service.database.transact(lambda tx: tx.execute("DELETE FROM dm_events WHERE id > 1"))
    bob.receipt(ada, "delivered")
    assert take(dm) == "For Bob"


def test_watch_ends_when_its_pipe_closes(dm, ada, bob):
    bob.send(ada, "One")
    with dm.popen("messages", "watch", "--after", 0) as watch:
        try:
            watch.stdout.readline()
            watch.stdout.close()
            assert (watch.wait(15), watch.stderr.read()) == (0, "")
        finally:
            watch.kill()


def test_a_group_is_renamed_joined_and_left(dm, service, bob):
    service.person("cy")
    assert dm("groups", "create", "crew", "c:bob").ok["maker"] == "c:ada"
    assert dm("groups", "rename", "g:crew", "The crew").ok["name"] == "The crew"
    assert len(dm("groups", "add", "Crew", "c:cy").ok["participants"]) == 3
    assert dm("groups", "add", "crew", "c:nobody").error(1)["code"] == "unknown_account"
    assert dm("groups", "remove", "crew", "c:cy").ok
    assert dm("groups", "leave", "crew").ok
    assert [each["id"] for each in bob.fetch("/conversations/g:crew")["participants"]] == ["c:bob"]
    assert {each["action"] for each in dm("relay", "list").ok} == {"group"}


def test_a_displaced_draft_is_restored_appended_or_dismissed(dm, ada):
    def displaced():
        found = dm("drafts", "displaced", "c:bob").ok
        return {each["message_content"]: each["version"] for each in found}

    gif = {"url": "https://example.org/a.gif"}
    ada.save_draft("c:bob", "Phone", 0, gif=gif)
    for text in ("Tablet", "Laptop"):
        data = json.dumps({"message_content": text, "gif": gif})
        assert dm("drafts", "put", "c:bob", "--data", data, "--version", 0, "--displace").ok
    assert dm("drafts", "restore", "c:bob", displaced()["Phone"]).ok["message_content"] == "Phone"
    both = dm("drafts", "append", "c:bob", displaced()["Laptop"]).ok
    assert (both["message_content"], both["attachments"]) == ("Phone\nLaptop", [gif])
    assert dm("drafts", "dismiss", "c:bob", displaced()["Tablet"]).ok
    assert (displaced(), ada.draft("c:bob")) == ({}, both)
    assert dm("drafts", "restore", "c:bob", 1).error(1)["code"] == "not_found"
