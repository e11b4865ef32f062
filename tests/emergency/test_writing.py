import json
import subprocess
import sys
import threading
from datetime import timedelta

import pytest

from sendonce import InvalidInputError, MemoryStore, Outbox, Outcome
from sendonce.emergency import EmergencyOutbox


@pytest.fixture
def arrived():
    return []


@pytest.fixture
def make(arrived, clock):
    def deliver(attempt):
        arrived.append(attempt.payload["text"])
        return "sent"

    return lambda send=deliver, **options: EmergencyOutbox(
        MemoryStore(), send, clock=clock, **options
    )


def test_importing_sendonce_does_not_load_it():
    code = "import sys; from sendonce import Outbox; sys.exit('sendonce.emergency' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_outer_whitespace_is_dropped_and_length_is_in_code_points(make):
    assert make(max_length=2).write(" \n🌊🌊\t").item.payload == {"text": "🌊🌊"}


@pytest.mark.parametrize("text", ["", " \n\u3000", "x" * 1001, None, b"help", "help \ud800"])
def test_what_is_not_a_short_text_is_refused(make, text):
    box = make()
    with pytest.raises(InvalidInputError):
        box.write(text)
    assert not list(box.items())


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("auto_send", "First"),
        ("dedupe_within", -1),
        ("dedupe_within", None),
        ("confirm_after", None),
        ("max_length", 0),
    ],
)
def test_a_bad_option_is_named(make, option, value):
    with pytest.raises(InvalidInputError, match=option):
        make(**{option: value})


@pytest.mark.parametrize(("mode", "going"), [("first", "a"), ("all", "abc"), ("none", "")])
def test_auto_send_decides_what_goes_by_itself(make, arrived, mode, going):
    box = make(auto_send=mode)
    assert [box.write(text).held for text in "abc"] == [text not in going for text in "abc"]
    box.flush()
    assert arrived == list(going)


def test_send_releases_one_and_send_all_the_rest_oldest_first(make, arrived):
    box = make(auto_send="none")
    keys = [box.write(text).item.key for text in "abcd"]
    others = box.write("e", owner="bob").item.key
    assert box.send(keys[2])
    box.flush()
    assert arrived == ["c"]
    assert [result.key for result in box.send_all()] == [keys[0], keys[1], keys[3]]
    box.flush()
    assert arrived == list("cabd")
    assert box.get(others).status == "needs_confirmation"


def test_a_held_message_holds_back_the_next_but_not_another_persons(make):
    box = make()
    box.write("a"), box.write("b"), box.flush()
    assert box.write("c").held
    assert box.write("c", owner="bob")[1:] == (False, False)


def test_a_message_in_flight_is_pending(make):
    during = []
    box = make(lambda _: during.extend([box.write("a"), box.write("b")]) or "sent")
    box.write("a"), box.flush()
    assert [written[1:] for written in during] == [(True, False), (False, True)]


def test_a_rejected_message_is_not_pending(make):
    box = make(lambda _: "refused")
    box.write("a"), box.flush()
    assert box.write("a")[1:] == (False, False)


@pytest.mark.parametrize(
    ("first", "second"), [("caf\xe9", "cafe\u0301"), ("HELP  me", "help me"), ("Straße", "STRASSE")]
)
def test_case_spacing_and_unicode_form_make_no_difference(make, first, second):
    box = make()
    original, repeat = box.write(first), box.write(second)
    assert (repeat.duplicate, repeat.item.key) == (True, original.item.key)
    assert len(list(box.items())) == 1


def test_other_figures_are_other_words(make):
    box = make()
    box.write("room 10²")
    assert not box.write("room 102").duplicate


def test_help_to_one_person_and_then_to_another_is_two_messages(make):
    box = make()
    box.write("help", kind="POST /to/ada")
    assert not box.write("help", kind="POST /to/bob").duplicate


def test_the_same_words_are_new_after_ten_minutes_or_after_delivery(make, clock):
    box = make(auto_send="all")
    box.write("help")
    clock.advance(600)
    assert box.write("help").duplicate
    clock.advance(1)
    assert not box.write("help").duplicate
    box.flush()
    assert not box.write("help").duplicate


def test_a_new_message_goes_by_itself_past_two_day_old_ones(make, arrived, clock):
    box = make()
    old = [box.write("went unsent"), box.write("was held")]
    clock.advance(timedelta(days=2))
    assert not box.write("new").held
    box.flush()
    assert arrived == ["new"]
    assert {box.get(each.item.key).status for each in old} == {"needs_confirmation"}


def test_a_plain_outbox_that_opens_the_store_after_a_day_asks_first(tmp_path, clock):
    with EmergencyOutbox(tmp_path / "sos.db", clock=clock) as box:
        box.write("help")
    clock.advance(timedelta(days=1))
    with Outbox(tmp_path / "sos.db", lambda _: "sent", clock=clock) as plain:
        report = plain.flush()
    assert (report.sent, report.needs_confirmation) == (0, 1)


def test_it_never_gives_up_and_retries_at_most_15_seconds_apart(make, clock):
    box = make(lambda _: Outcome.retry("overloaded"))
    key = box.write("help").item.key
    for _ in range(50):
        box.flush()
        clock.advance(15)
    assert (box.get(key).attempts, box.get(key).status) == (50, "waiting")


WRITER = """
import json, sys
from sendonce.emergency import EmergencyOutbox
box = EmergencyOutbox(sys.argv[1])
print("ready", flush=True)
for text in sys.stdin:
    written = [box.write(text.partition(":")[2], owner=text.partition(":")[0]) for _ in range(5)]
    print(json.dumps([[w.item.key, w.duplicate, w.held] for w in written]), flush=True)
"""


@pytest.fixture
def race(tmp_path):
    """Two processes write five times each at the same instant, as a new person in each round."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", WRITER, tmp_path / "sos.db"]

    def run(person, texts):
        for writer, text in zip(writers, texts, strict=True):
            print(f"{person}:{text}", file=writer.stdin, flush=True)
        return [row for writer in writers for row in json.loads(writer.stdout.readline())]

    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        writers = [one, two]
        assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 2
        yield run


def test_ten_taps_from_two_processes_are_one_message(race):
    for person in range(20):
        taps = race(person, ["help", "help"])
        assert len({key for key, _, _ in taps}) == 1
        assert sum(duplicate for _, duplicate, _ in taps) == 9


def test_of_two_messages_at_the_same_instant_one_goes_and_one_is_held(race):
    for person in range(20):
        added = [held for _, duplicate, held in race(person, ["fire", "flood"]) if not duplicate]
        assert sorted(added) == [False, True]


def test_an_upload_that_hangs_in_the_main_queue_does_not_delay_it(tmp_path):
    hanging, release = threading.Event(), threading.Event()

    def send(attempt):
        if attempt.is_file:
            hanging.set()
            release.wait()
        return "sent"

    with open(tmp_path / "video", "wb") as video:
        video.truncate(100 << 20)
    with (
        Outbox(tmp_path / "main.db", send) as main,
        EmergencyOutbox(tmp_path / "e.db", send) as box,
    ):
        upload = main.add_file("PUT /video", tmp_path / "video")
        with main.running(), box.running():
            assert hanging.wait(60)
            status = box.wait(box.write("help").item.key, 60).status
            assert (status, main.get(upload.key).status) == ("sent", "sending")
            release.set()
