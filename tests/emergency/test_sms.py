import pytest

from sendonce import InvalidInputError, MemoryStore, NotFoundError, Outbox, Policy
from sendonce.emergency import EmergencyOutbox, sms_link

TWO = ["+15550100", "+15550101"]


@pytest.mark.parametrize(
    ("to", "platform", "link"),
    [
        ("+1 (555) 01.0-0", "other", "sms:+15550100?body=Water%20rising"),
        (["\u202a+1\xa0555\u20110100\u202c"], "ios", "sms:+15550100?body=Water%20rising"),
        ("+44 (0)20 7946 0958\n", "other", "sms:+442079460958?body=Water%20rising"),
        ("(0)20 7946 0958", "other", "sms:02079460958?body=Water%20rising"),
        (TWO, "other", "sms:+15550100,+15550101?body=Water%20rising"),
        (TWO, "ios", "sms://open?addresses=%2B15550100,%2B15550101&body=Water%20rising"),
    ],
)
def test_links(to, platform, link):
    assert sms_link(to, "Water rising", platform) == link


def test_the_body_stays_text():
    assert sms_link("112", "a&b=1+2#/?é\n") == "sms:112?body=a%26b%3D1%2B2%23%2F%3F%C3%A9%0A"


@pytest.mark.parametrize("to", ["", [], "+", "1+2", "1,2", "١٢٣", "1?body=x", 15550100, None])
def test_anything_else_in_a_number_is_an_error(to):
    with pytest.raises(InvalidInputError, match="phone number"):
        sms_link(to, "help")


@pytest.mark.parametrize("to", ["5550100\n5550101", "020 7946 0958 020 7946 0959"])
def test_two_numbers_are_not_glued_into_one(to):
    with pytest.raises(InvalidInputError, match="one number"):
        sms_link(to, "help")


def written(outcome):
    box = EmergencyOutbox(MemoryStore(), lambda _: outcome)
    key = box.write("help").item.key
    box.flush()
    return box, key


def test_a_message_that_never_left_is_cancelled():
    box, key = written("offline")
    assert box.hand_off(key, "5550100") == ("sms:5550100?body=help", False)
    assert box.get(key) is None


def test_a_message_that_may_have_arrived_is_withdrawn_and_the_person_is_told():
    sent = []
    box = EmergencyOutbox(MemoryStore(), lambda attempt: sent.append(attempt.key) or "no_answer")
    key = box.write("help").item.key
    box.flush()
    assert box.hand_off(key, "5550100").may_arrive_twice and box.get(key).withdrawing
    again = box.write("help")
    assert not again.duplicate and not again.held
    box.flush()
    assert sent == [key, again.item.key]
    assert (box.get(key).reason, box.get(key).touched) == ("unclear", True)


def test_no_age_and_no_other_outbox_drops_a_message(clock):
    store = MemoryStore()
    box = EmergencyOutbox(store, lambda _: "offline", clock=clock)
    key = box.write("help").item.key
    clock.now += 400 * 86400
    box.flush()
    Outbox(store, lambda _: "offline", Policy(expire_after=1), clock=clock).flush()
    assert (box.get(key).status, box.get(key).payload) == ("needs_confirmation", {"text": "help"})


def test_a_number_with_an_extension_is_an_error_and_the_message_stays_queued():
    box, key = written("offline")
    with pytest.raises(InvalidInputError, match="555-0100 ext 12"):
        box.hand_off(key, "555-0100 ext 12")
    assert box.get(key).status == "waiting"


def test_the_text_is_still_there_if_the_hand_off_dies_before_its_copy_is_kept():
    box, key = written("offline")
    with pytest.raises(ZeroDivisionError):
        box.hand_off(key, "5550100", keep_copy=lambda _: 1 / 0)
    assert box.get(key).payload == {"text": "help"}


def test_a_delivered_or_unknown_message_cannot_be_handed_off():
    box, key = written("sent")
    with pytest.raises(InvalidInputError, match="already been delivered"):
        box.hand_off(key, "5550100")
    with pytest.raises(NotFoundError):
        box.hand_off("no-such-key", "5550100")
