"""Drafts across tabs and devices: no words are lost, and sent words stay sent."""

import pytest
from playwright.sync_api import expect

from tests.dm.web.device import DRAFT, MESSAGES, lose_answer

LONG = "The whole packing list, written at length on the laptop"


@pytest.fixture
def laptop(tab):
    return tab


@pytest.fixture
def phone(device, ada, bob):
    phone = device(ada, "c:bob")
    phone.shows(("Hello", ""))
    return phone


def test_a_draft_is_carried_between_two_profiles(laptop, device, ada, bob):
    laptop.freeze_time()
    laptop.composer.fill("Back at")
    laptop.rest(1400)
    assert laptop.sent("PUT", "/draft") == []
    laptop.rest(100)
    laptop.until(lambda: ada.draft(bob))

    phone = device(ada)
    phone.page.get_by_role("link", name="Draft").click()
    expect(phone.composer).to_have_value("Back at")
    phone.composer.fill("Back at five")
    phone.saves(ada, bob, "Back at five")

    expect(laptop.composer).to_have_value("Back at five")
    expect(laptop.offer).to_have_count(0)
    assert laptop.errors == phone.errors == []


def test_no_draft_is_requested_when_the_versions_match(tab, ada, bob):
    tab.composer.fill("Held here")
    tab.saves(ada, bob, "Held here")
    tab.settles()

    with tab.page.expect_response("**/conversations?*"):
        tab.page.reload()
    expect(tab.composer).to_have_value("Held here")
    tab.composer.fill("Held here still")
    tab.saves(ada, bob, "Held here still")

    assert tab.sent("GET", "/draft") == []
    assert tab.errors == []


def test_an_old_short_draft_and_a_new_long_one_both_survive(laptop, phone, ada, bob):
    phone.go_offline()
    phone.composer.fill("Short")
    laptop.composer.fill(LONG)
    laptop.saves(ada, bob, LONG)

    phone.go_online()
    phone.saves(ada, bob, "Short")
    phone.page.reload()

    expect(phone.composer).to_have_value("Short")
    expect(phone.offer).to_contain_text(LONG)
    expect(laptop.composer).to_have_value(LONG)
    expect(laptop.offer).to_contain_text("Short")


@pytest.mark.parametrize(
    ("choice", "kept", "offered"),
    [("Restore", "Theirs", ["Mine"]), ("Append", "Mine\nTheirs", []), ("Dismiss", "Mine", [])],
)
def test_a_conflict_keeps_the_typing_and_offers_the_rest(tab, ada, bob, choice, kept, offered):
    held = tab.hold_first(DRAFT, "PUT")
    tab.composer.fill("Mine")
    [save] = tab.until(lambda: held, resting=1500)
    ada.save_draft(bob, "Theirs", 0)
    save.fallback()
    tab.saves(ada, bob, "Mine")
    expect(tab.composer).to_have_value("Mine")

    tab.press(choice)

    expect(tab.composer).to_have_value(kept)
    expect(tab.offer.locator(".text")).to_have_text(offered)
    tab.saves(ada, bob, kept)


@pytest.mark.parametrize("how", ["written offline", "typed over them", "saved over them"])
def test_a_quick_message_from_the_phone_leaves_the_laptops_words(laptop, phone, ada, bob, how):
    if how == "written offline":
        phone.go_offline()
    laptop.composer.fill(LONG)
    laptop.saves(ada, bob, LONG)
    if how != "written offline":
        expect(phone.composer).to_have_value(LONG)
    if how == "saved over them":
        phone.composer.fill("Running late")
        phone.saves(ada, bob, "Running late")
        expect(laptop.offer).to_be_visible()

    phone.send("Running late")
    phone.go_online()

    laptop.shows(("Hello", ""), ("Running late", "Sent"))
    laptop.saves(ada, bob, LONG)
    expect(laptop.composer).to_have_value(LONG)
    expect(laptop.offer).to_have_count(0)


@pytest.mark.parametrize("fate", ["sent", "deleted"])
def test_a_draft_that_was_sent_or_deleted_does_not_come_back(laptop, phone, ada, bob, fate):
    laptop.composer.fill("Soon gone")
    laptop.saves(ada, bob, "Soon gone")
    laptop.settles()
    laptop.go_offline()
    second_tab = phone.another("c:bob")
    expect(second_tab.composer).to_have_value("Soon gone")

    if fate == "sent":
        phone.send("Soon gone")
        phone.send("And another thing")
    else:
        phone.composer.fill("")
    phone.saves(ada, bob, None)
    laptop.go_online()

    for idle in (laptop, second_tab):
        idle.until(lambda idle=idle: idle.composer.input_value() == "", resting=1500)
        idle.settles()
    assert ada.draft(bob) is None


def test_a_first_save_delayed_until_after_the_send_leaves_no_draft(tab, ada, bob):
    held = tab.hold_first(DRAFT, "PUT")
    tab.composer.fill("Quick")
    [save] = tab.until(lambda: held, resting=1500)
    tab.press("Send")
    tab.shows(("Hello", ""), ("Quick", "Sent"))

    with tab.page.expect_response(DRAFT) as answer:
        save.fallback()

    assert answer.value.json()["code"] == "draft_sent"
    tab.settles()
    assert ada.draft(bob) is None
    expect(tab.composer).to_have_value("")


def test_a_save_whose_answer_is_lost_does_not_conflict_with_itself(tab, ada, bob):
    held = tab.hold_first(DRAFT, "PUT")
    tab.composer.fill("One")
    [save] = tab.until(lambda: held, resting=1500)
    tab.composer.fill("Something else")
    lose_answer(save)

    tab.saves(ada, bob, "Something else")

    first, repeat, last = tab.sent("PUT", "/draft")
    assert first.headers["idempotency-key"] == repeat.headers["idempotency-key"]
    assert (repeat.response().status, last.response().status) == (200, 200)
    expect(tab.offer).to_have_count(0)


def test_words_sent_while_their_save_was_unanswered_do_not_return(tab, ada, bob):
    saves, sends = tab.hold_first(DRAFT, "PUT"), tab.hold_first(MESSAGES, "POST")
    tab.composer.fill("Gone")
    [save] = tab.until(lambda: saves, resting=1500)
    tab.send("Gone")
    lose_answer(save)

    tab.composer.fill("Next")
    tab.saves(ada, bob, "Next")
    expect(tab.offer).to_have_count(0)
    sends[0].fallback()
    tab.shows(("Hello", ""), ("Gone", "Sent"))
    expect(tab.composer).to_have_value("Next")


@pytest.mark.parametrize("saved_by", ["this composer", "another device"])
def test_a_send_before_the_last_keys_are_saved_leaves_no_draft(tab, ada, bob, saved_by):
    if saved_by == "this composer":
        tab.composer.fill("See you")
        tab.saves(ada, bob, "See you")
    else:
        ada.save_draft(bob, "See you", 0)
        expect(tab.composer).to_have_value("See you")
    tab.freeze_time()

    tab.send("See you at five")

    tab.shows(("Hello", ""), ("See you at five", "Sent"))
    assert ada.draft(bob) is None
    tab.settles()
    assert ada.draft(bob) is None
    expect(tab.composer).to_have_value("")
    assert tab.errors == []


@pytest.mark.parametrize("begun", ["The next one", "ok"])
def test_a_slow_acknowledgement_leaves_the_next_message_alone(tab, ada, bob, begun):
    held = tab.hold_first(MESSAGES, "POST")
    tab.send("ok")
    tab.composer.fill(begun)
    tab.saves(ada, bob, begun)

    held[0].fallback()

    tab.shows(("Hello", ""), ("ok", "Sent"))
    tab.saves(ada, bob, begun)
    expect(tab.composer).to_have_value(begun)


def test_a_crash_between_storing_and_clearing_does_not_bring_the_words_back(tab, ada, bob):
    tab.go_offline()
    tab.composer.fill("Stored")
    tab.page.evaluate("() => { Storage.prototype.removeItem = () => {}; }")
    tab.press("Send")
    tab.shows(("Hello", ""), ("Stored", "Waiting"))
    assert "Stored" in tab.page.evaluate("localStorage['draft c:ada c:bob']")
    tab.page.close()
    tab.go_online()

    reopened = tab.another("c:bob")

    reopened.shows(("Hello", ""), ("Stored", "Sent"))
    expect(reopened.composer).to_have_value("")


def test_editing_the_text_keeps_the_other_fields(tab, ada, bob):
    fields = {
        "attachments": [{"url": "https://files.test/map.pdf", "name": "map.pdf"}],
        "metadata": {"z": 1, "a": [None]},
        "voice_transcript": "Spoken",
        "reply_to_message_id": ada.messages(bob)[0]["id"],
    }
    ada.save_draft(bob, "From an agent", 0, **fields)
    expect(tab.composer).to_have_value("From an agent")

    tab.composer.fill("Edited")

    tab.saves(ada, bob, "Edited")
    assert fields.items() <= ada.draft(bob).items()


def test_emptying_the_field_deletes_the_version_that_was_shown(tab, ada, bob):
    version = ada.save_draft(bob, "Never mind", 0).json()["version"]
    expect(tab.composer).to_have_value("Never mind")

    tab.composer.fill("")

    tab.saves(ada, bob, None)
    assert [r.headers["if-match"] for r in tab.sent("DELETE", "/draft")] == [str(version)]


def test_a_send_during_a_save_over_another_draft_keeps_that_draft(tab, ada, bob):
    saves, sends = [], tab.hold_first(MESSAGES, "POST")
    stop = tab.intercept(DRAFT, "PUT", lambda route: saves.append(route))
    tab.composer.fill("Quick")
    tab.until(lambda: saves, resting=1500)
    ada.save_draft(bob, LONG, 0)
    saves[0].fallback()
    tab.until(lambda: saves[1:], resting=1500)

    tab.press("Send")
    tab.shows(("Hello", ""), ("Quick", "Waiting"))
    saves[1].fallback()
    tab.saves(ada, bob, "Quick")
    stop()
    tab.until(lambda: sends)
    tab.shows(("Hello", ""), ("Quick", ""))
    sends[0].fallback()

    tab.shows(("Hello", ""), ("Quick", "Sent"))
    tab.saves(ada, bob, None)
    expect(tab.offer).to_contain_text(LONG)
    expect(tab.composer).to_have_value("")


@pytest.mark.parametrize("is_refusal", [False, True])
def test_a_late_answer_to_a_save_that_another_tab_repeated_is_ignored(tab, ada, bob, is_refusal):
    other = tab.another("c:bob")
    other.shows(("Hello", ""))
    held = tab.hold_first(DRAFT, "PUT")
    tab.freeze_time()  # So that the held request does not time out.
    tab.composer.fill("One")
    tab.rest(1500)
    [save] = tab.until(lambda: held)
    expect(other.composer).to_have_value("One")
    other.composer.fill("Two")
    tab.rest(1500)
    stored = "JSON.parse(localStorage['draft c:ada c:bob'])"
    other.until(lambda: not other.page.evaluate(f"{stored}.isDirty"))
    other.composer.fill("Three")
    expect(tab.composer).to_have_value("Three")

    with tab.page.expect_request_finished(lambda request: request.method == "PUT"):
        stale = {"code": "draft_conflict", "draft": {"message_content": "Old", "version": 1}}
        save.fulfill(status=409, json=stale) if is_refusal else save.fallback()

    other.saves(ada, bob, "Three")
    other.settles()
    expect(other.offer).to_have_count(0)
