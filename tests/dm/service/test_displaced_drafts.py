import hashlib

import pytest

from sendonce.dm.service.records import drafts
from tests.support.dm import at_once, refusal


@pytest.fixture
def path(bob):
    return f"/conversations/{bob}/drafts"


@pytest.fixture
def type_(ada, bob):
    """Saves as a composer does, and returns the new version."""

    def save(text, based_on, **fields):
        answer = ada.save_draft(bob, text, based_on, displace=True, **fields)
        return answer.raise_for_status().json()["version"]

    return save


@pytest.fixture
def words(ada, path):
    def read():
        state = ada.fetch(path)
        draft = state["draft"] and state["draft"]["message_content"]
        return draft, [each["message_content"] for each in state["displaced"]]

    return read


def test_two_devices_that_go_on_typing_leave_one_offer(ada, bob, type_, words):
    laptop = phone = type_("Milk", 0)
    for letters in range(1, 4):
        laptop = type_("Milk, " + "insulin"[:letters], laptop)
        phone = type_("Milk, " + "cheese"[:letters], phone)
    assert words() == ("Milk, che", ["Milk, ins"])
    summary = ada.fetch(f"/conversations/{bob}")
    assert (summary["draft_revision"], summary["displaced_count"]) == (phone, 1)


def test_saves_at_the_same_instant_lose_no_words(type_, words):
    at_once(*(lambda text=text: type_(text, 0) for text in "abcd"))
    draft, displaced = words()
    assert sorted([draft, *displaced]) == list("abcd")


def test_restore_append_and_dismiss(ada, path, type_, words):
    one, two, _ = (type_(text, 0) for text in ("One", "Two", "Three"))
    restored = type_("One", one)
    assert words() == ("One", ["Two", "Three"])
    type_("One Two", restored, discard=[two])
    assert words() == ("One Two", ["Three"])

    before = ada.fetch(path)
    for _ in range(2):
        assert ada.delete(f"{path}/{before['displaced'][0]['version']}").status_code == 204
    assert (words(), ada.fetch(path)["revision"]) == (("One Two", []), before["revision"] + 1)


def test_a_repeated_save_does_not_bring_back_what_was_dismissed(ada, path, type_, words):
    first = type_("Dismissed", 0, key="lost")
    type_("Other", 0)
    ada.delete(f"{path}/{first}")
    assert (type_("Dismissed", 0, key="lost"), words()) == (first, ("Other", []))


@pytest.mark.parametrize("how", ["key", "draft_version", "discard", "equal"])
def test_a_send_removes_its_own_displaced_draft_alone(ada, bob, type_, words, how):
    version = type_("Thnaks", 0, message_key="m")
    type_("Kept", 0), type_("Draft", 0)
    ways = {"key": "m", "draft_version": version, "discard": [version]}
    if how == "equal":
        ada.send(bob, "Thnaks ")
    else:
        ada.send(bob, "Thanks", **{how: ways[how]})
    assert words() == ("Draft", ["Kept"])


def test_empty_and_equal_drafts_are_not_offered(type_, words):
    for text in (" ", "Same", "Same "):
        type_(text, 0)
    assert words() == ("Same ", [])


def test_words_can_be_set_aside_up_to_a_limit(ada, bob, path, type_, words, monkeypatch):
    monkeypatch.setattr(drafts, "MAX_DISPLACED", 1)
    for _ in range(2):
        assert ada.keyed(path, {"message_content": "Cancelled"}, "once").status_code == 201
    assert [each["address"] for each in ada.fetch("/conversations")["items"]] == [bob.id]
    type_("Draft", 0)
    assert refusal(ada.save_draft(bob, "More", 0, displace=True)) == (409, "too_many_drafts")
    ada.delete(f"/conversations/{bob}/draft")
    assert words() == (None, ["Cancelled"])
    assert bob.fetch(f"/conversations/{ada}/drafts")["displaced"] == []


def test_other_devices_hear_when_a_drafts_file_has_arrived(ada, path, type_):
    sha256 = hashlib.sha256(ada.id.encode()).hexdigest()
    type_("Look", 0, attachments=[{"sha256": sha256}])
    assert ada.fetch(path)["missing_files"] == [sha256]
    with ada.events() as events:
        next(events)
        ada.upload(ada.id.encode())
        state = next(events)[2]
    assert (state["missing_files"], state["revision"], state["draft"]["version"]) == ([], 2, 1)
