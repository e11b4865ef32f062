"""What a page on a bad link relies on: a probe, safe repeats, and marks that it can trust."""

import pytest

from tests.support.dm import PASSWORD, refusal

NEW = "a new password"


def test_the_probe_needs_no_sign_in_and_is_never_cached(dm):
    answer = dm.caller().get("/ping", params={"nonce": "<k3>"})
    assert answer.json() == {"service": "dm", "nonce": "<k3>"}
    assert answer.headers["cache-control"] == "no-store"


def test_joining_can_be_repeated_and_names_the_inviter(dm, ada, bob, unique):
    body = {"code": dm.link("invitation", ada).code, "id": unique("new"), "password": NEW}
    first, browser = dm.caller().post("/accounts", json=body), dm.caller()
    again = browser.post("/accounts", json=body)
    assert (again.status_code, again.json()) == (201, first.json())
    assert browser.fetch("/me")["invited_by"] == ada.fetch(f"/accounts/{ada}")

    others = [{"password": PASSWORD}, {"id": unique("new")}, {"id": bob.id, "password": PASSWORD}]
    for other in others:
        assert refusal(dm.caller().post("/accounts", json=body | other)) == (404, "invalid_code")


def test_setting_a_password_can_be_repeated(dm, ada, bob):
    change = {"current_password": PASSWORD, "password": NEW}
    assert [ada.post("/password", json=change).status_code for _ in range(2)] == [204, 204]
    reset = {"code": dm.link("reset", bob).code, "password": NEW}
    for browser in (dm.caller(), dm.caller()):
        browser.post("/password/reset", json=reset)
        assert browser.fetch("/me")["id"] == bob.id


@pytest.mark.parametrize(
    ("fault", "detail"),
    [
        ({"password": "short"}, "The password needs at least 10 characters."),
        ({"name": "x" * 81}, "The name can have at most 80 characters."),
        ({"name": "Two\nlines"}, "The name must be one line of text."),
        ({"id": 7}, "The username must be text."),
        ({"id": "two words"}, "A username has up to 40 letters"),
        ({"nmae": "Ada"}, 'This request takes no field "nmae".'),
    ],
)
def test_a_refusal_is_a_sentence_for_a_person(dm, fault, detail):
    answer = dm.caller().post("/accounts", json={"code": "x", "id": "x", "password": NEW} | fault)
    assert answer.json()["detail"].startswith(detail)
    assert [answer.json()["field"]] == list(fault)


def test_an_emergency_is_marked_until_it_is_read_and_marks_never_go_back(ada, bob):
    def marks(receipt):
        return receipt["my_read_seq"], receipt["unread_count"], receipt["unread_emergency_seq"]

    bob.send(ada, "One"), bob.send(ada, "Help", emergency=True), bob.send(ada, "Three")
    ada.send(bob, "Coming", emergency=True)
    assert marks(ada.fetch("/conversations")["items"][0]) == (0, 3, 2)
    assert marks(ada.receipt(bob, "delivered", 4).json()) == (0, 3, 2)
    assert marks(ada.receipt(bob, "read", 1).json()) == (1, 2, 2)
    for up_to in (2, 1, 2):
        assert marks(ada.receipt(bob, "read", up_to).json()) == (2, 1, None)
    between = ada.fetch(f"/conversations/{bob}/messages", after=1, cursor=4)["items"]
    assert [message["seq"] for message in between] == [3, 2]
