"""Drafts across tabs and devices: no words are lost, and sent words stay sent."""

import json

import pytest
from playwright.sync_api import expect

from tests.dm.web.device import DRAFT, MESSAGES, QUIET_MS, lose_answer

LONG = "The whole packing list, written at length on the laptop"


def displaced(person, address):
    drafts = person.fetch(f"/conversations/{address}/drafts")
    return [each["message_content"] for each in drafts["displaced"]]


def all_are_empty(person, address, *tabs):
    for tab in tabs:
        tab.settles()
        expect(tab.composer).to_have_value("")
        expect(tab.offer).to_have_count(0)
    assert (person.draft(address), displaced(person, address)) == (None, [])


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
    tab.requests.clear()

    with tab.page.expect_response("**/conversations?*"):
        tab.page.reload()
    expect(tab.composer).to_have_value("Held here")
    tab.composer.fill("Held here still")
    tab.saves(ada, bob, "Held here still")

    assert tab.sent("GET", "/drafts") == []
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
    expect(laptop.composer).to_have_value("Short")
    expect(laptop.offer).to_contain_text(LONG)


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


def test_a_quick_message_written_offline_leaves_the_laptops_words(laptop, phone, ada, bob):
    phone.go_offline()
    laptop.composer.fill(LONG)
    laptop.saves(ada, bob, LONG)

    phone.composer.fill("Running late")
    phone.rest()
    phone.press("Send")
    phone.go_online()

    laptop.shows(("Hello", ""), ("Running late", "Sent"))
    expect(phone.composer).to_have_value(LONG)
    expect(laptop.composer).to_have_value(LONG)
    assert phone.proxy.seen("PUT .*/draft") == []


def test_a_draft_corrected_and_sent_on_the_phone_is_gone_from_both(laptop, phone, ada, bob):
    laptop.composer.fill("Thnaks Dee")
    laptop.saves(ada, bob, "Thnaks Dee")
    expect(phone.composer).to_have_value("Thnaks Dee")

    phone.send("Thanks, Di")

    laptop.shows(("Hello", ""), ("Thanks, Di", "Sent"))
    all_are_empty(ada, bob, laptop, phone)


@pytest.mark.parametrize(
    ("choice", "message"),
    [("Dismiss", "Milk, cheese"), ("Append", "Milk, cheese\nMilk and insulin")],
)
def test_a_choice_on_one_device_holds_on_the_other(laptop, phone, ada, bob, choice, message):
    ada.save_draft(bob, "Milk", 0)
    expect(phone.composer).to_have_value("Milk")
    expect(laptop.composer).to_have_value("Milk")
    phone.go_offline()
    phone.composer.fill("Milk, cheese")
    laptop.composer.fill("Milk and insulin")
    laptop.saves(ada, bob, "Milk and insulin")
    phone.go_online()
    phone.saves(ada, bob, "Milk, cheese")
    for each in (laptop, phone):
        expect(each.offer.locator(".text")).to_have_text(["Milk and insulin"])

    phone.press(choice)
    phone.press("Send")

    assert phone.until(lambda: bob.texts(ada)[1:]) == [message]
    all_are_empty(ada, bob, laptop, phone)


def test_a_double_tap_dismisses_one_offer_and_it_can_be_had_back(tab, ada, bob):
    for text in ("One", "Two"):
        ada.keyed(f"/conversations/{bob}/drafts", {"message_content": text}).raise_for_status()
    texts = tab.offer.locator(".text")
    expect(texts).to_have_text(["One", "Two"])

    tab.button("Dismiss").first.dblclick(delay=60)
    tab.until(lambda: displaced(ada, bob) == ["Two"], QUIET_MS)
    tab.press("Undo")

    tab.until(lambda: displaced(ada, bob) == ["Two", "One"], QUIET_MS)
    expect(texts).to_have_text(["Two", "One"])


def test_drafts_of_format_1_open_whole(device, dm, ada, bob):
    def words(text, **more):
        none = dict.fromkeys(
            ["voice", "voice_transcript", "gif", "metadata", "reply_to_message_id"]
        )
        return {"message_content": text, "attachments": [], **none, **more}

    version = ada.save_draft(bob, "Typed elsewhere", 0).json()["version"]
    mine = words("Typed here", attachments=[{"url": "https://files.test/map.pdf"}])
    stored = {
        "content": mine,
        "messageKey": "0190a000-0000-7000-8000-000000000001",
        "version": 0,
        "isDirty": False,
        "wasTypedHere": True,
        "lastEdit": {"tab": "closed", "at": 0},
        "save": None,
        "sending": None,
        "stray": None,
        "elsewhere": {"version": version, "content": words("Typed elsewhere")},
        "displaced": [words("Only in this browser")],
    }
    script = f"localStorage['draft c:ada c:bob'] ??= {json.dumps(json.dumps(stored))}"

    tab = device(ada, "c:bob", script=script)

    tab.saves(ada, bob, "Typed here")
    assert mine.items() <= ada.draft(bob).items()
    assert displaced(ada, bob) == ["Typed elsewhere", "Only in this browser"]
    expect(tab.composer).to_have_value("Typed here")
    expect(tab.offer).to_have_count(2)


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
    tab.until(lambda: sends)[0].fallback()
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
    tab.until(lambda: held)
    tab.composer.fill(begun)
    tab.rest()
    # A repeat is saved only afterwards, since the message would remove it.
    tab.saves(ada, bob, None if begun == "ok" else begun)

    held[0].fallback()

    tab.shows(("Hello", ""), ("ok", "Sent"))
    tab.saves(ada, bob, begun)
    expect(tab.composer).to_have_value(begun)


@pytest.mark.parametrize("crash", ["before storing", "after storing"])
def test_a_crash_between_send_and_the_outbox_sends_the_words_once(tab, ada, bob, crash):
    tab.go_offline()
    tab.composer.fill("Stored")
    if crash == "before storing":
        tab.page.evaluate("""async () => {
            (await import("/sendonce/index.js")).Outbox.prototype.add = () => new Promise(() => {});
        }""")
    tab.page.evaluate("() => { Storage.prototype.removeItem = () => {}; }")
    tab.press("Send")
    if crash == "after storing":
        tab.shows(("Hello", ""), ("Stored", "Waiting"))
    assert "Stored" in tab.page.evaluate("JSON.stringify(localStorage)")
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
    assert len(tab.sent("DELETE", f"/drafts/{version}")) == 1


def test_a_send_during_a_save_over_another_draft_keeps_that_draft(tab, ada, bob):
    saves, sends = tab.hold_first(DRAFT, "PUT"), tab.hold_first(MESSAGES, "POST")
    tab.composer.fill("Quick")
    [save] = tab.until(lambda: saves, resting=1500)
    ada.save_draft(bob, LONG, 0)

    tab.press("Send")
    tab.shows(("Hello", ""), ("Quick", "Waiting"))
    save.fallback()
    # Without resting, which would time the held message out, and send it again.
    tab.until(lambda: ada.draft(bob)["message_content"] == "Quick")
    tab.until(lambda: sends)[0].fallback()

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
        stale = {"code": "too_many_drafts", "detail": "There are too many drafts."}
        save.fulfill(status=409, json=stale) if is_refusal else save.fallback()

    other.saves(ada, bob, "Three")
    other.settles()
    expect(other.offer).to_have_count(0)
