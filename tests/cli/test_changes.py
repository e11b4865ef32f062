"""Schedules, replacements, edits and withdrawals."""

import time
from datetime import datetime

import pytest

from sendonce.server import Receiver, Response
from tests.support.servers import dead_url, serving

URL = "http://127.0.0.1:9/never-sent"


def queue(sendonce, url, data, *options):
    return sendonce.without_relay("send", url, "--data", data, *options).ok["key"]


def test_a_scheduled_request_waits_holds_its_lane_and_says_until_when(sendonce, server):
    key = queue(sendonce, server.url, "1", "--lane", "a", "--not-before", "2100-01-01 01:00+01:00")
    behind = queue(sendonce, server.url, "2", "--lane", "a")
    sendonce.deliver()
    item = sendonce("show", key).ok
    assert (item["waits_for"], item["not_before"]) == ("not_before", "2100-01-01T00:00:00Z")
    assert sendonce("show", behind).ok["waits_behind"] == key and not server.requests
    for command in (["wait", key], ["flush"]):
        assert "Not before" in sendonce.without_relay(*command, "--timeout", 0).error(3)["message"]


def test_lines_share_a_schedule_and_their_age_counts_from_it(sendonce):
    options = ("--jsonl", "-", "--not-before", "2h", "--expire-after", "1h 30m")
    sendonce.without_relay("send", URL, *options, stdin="1\n2\n")
    first, second = (
        [datetime.fromisoformat(item[name]).timestamp() for name in ("not_before", "expires_at")]
        for item in sendonce("list").ok
    )
    assert first == second == pytest.approx([time.time() + 7200, time.time() + 12600], abs=60)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--not-before", "2030-05-17 09:00"], "no time zone"),
        (["--not-before", "1900-01-01T00:00Z"], "--not-before"),
        (["--expire-after", "soon"], "--expire-after"),
        (["--expire-after", "0"], "--expire-after"),
        (["--replaces", ""], "replaces"),
    ],
)
def test_a_bad_schedule_queues_nothing(sendonce, options, words):
    assert words in sendonce("send", URL, "--data", "1", *options).error(2)["message"]
    assert sendonce("list").ok == []


def test_a_replaced_request_is_dropped_wherever_a_status_shows(sendonce, server):
    old, new = (queue(sendonce, server.url, n, "--lane", "a", "--replaces", "x") for n in "12")
    sendonce.deliver()
    assert [request.key for request in server.requests] == [new]
    [item] = sendonce("list", "--status", "dropped").ok
    assert (item["key"], item["reason"], item["may_have_arrived"]) == (old, "replaced", False)
    assert sendonce("wait", old).error(1)["code"] == "replaced"
    assert sendonce("relay", "status").ok["counts"]["dropped"] == 1
    assert sendonce("flush").ok["waiting"] == 0
    assert "A later request replaced it" in sendonce.at_terminal("show", old).stdout
    for command in (["cancel"], ["discard"], ["edit", "-d3"]):
        assert sendonce(*command, old).error(1)["code"] == "dropped"


def test_a_wait_ends_when_the_relay_drops_what_has_expired(sendonce):
    with dead_url() as url:
        options = ("--expire-after", "0.01s", "--wait")
        error = sendonce("send", url, "--data", "1", *options).error(1)
        assert (error["code"], error["hint"]) == ("expired", "It has not left this machine.")
        for wait in (["--wait"], []):  # The second is a rerun.
            keyed = sendonce("send", url, "-d1", "--key", "sale-2041", *options[:2], *wait)
            assert keyed.error(1)["hint"] == "It may have arrived."
        lines = sendonce("send", url, "--jsonl", "-", *options, stdin="1\n2\n")
        assert lines.error(1)["message"] == "Sent 0 of 2, and dropped 2."


def test_an_edit_keeps_the_key_and_the_place_and_lets_a_refused_request_go(sendonce, server):
    server.answer = lambda request: (400 if request.body == b"2" else 201, {})
    keys = [queue(sendonce, server.url, n, "--lane", "a") for n in "123"]
    assert sendonce.without_relay("edit", keys[0], "-F", "n=1").ok["key"] == keys[0]
    sendonce.deliver()
    assert sendonce.without_relay("edit", keys[1], "--data", "{").error(2)
    assert sendonce.without_relay("edit", keys[1]).error(2)
    sendonce.without_relay("edit", keys[1], "--data", "20")
    sendonce.deliver()
    assert [(keys.index(request.key), request.body) for request in server.requests] == [
        (0, b"n=1"),
        (1, b"2"),
        (1, b"20"),
        (2, b"3"),
    ]
    assert sendonce("edit", keys[2], "--data", "30").error(1)["code"] == "sent"


def test_what_may_have_arrived_cannot_be_edited(sendonce):
    key = queue(sendonce, URL, "1")
    sendonce.lose_the_answer(after_delivery=False)
    assert sendonce("edit", key, "--data", "2").error(1)["code"] == "in_flight"
    assert sendonce("show", key).ok["payload"] == 1


@pytest.fixture
def shop(sendonce, tmp_path):
    """The URL of a sendonce server, and the sales that it has carried out."""
    sales = []
    routes = {"POST /sales": lambda tx, request: sales.append(request.json()) or Response({}, 201)}
    receiver = Receiver(tmp_path / "server.db", routes, owner=lambda r: r.headers["x-token"])
    with serving(receiver) as url:
        sendonce("remote", "add", url, "--sendonce-server", "-H", "X-Token: ada")
        yield f"{url}/sales", sales


def test_withdraw_tells_how_it_ended(sendonce, shop):
    url, sales = shop
    arrived = queue(sendonce, url, "1")
    sendonce.lose_the_answer(after_delivery=True)
    late = sendonce("withdraw", arrived)
    assert (late.error(1)["code"], late.json["outcome"]) == ("sent", "arrived")
    sendonce.relay.stop()

    assert sendonce("withdraw", queue(sendonce, url, "2")).ok["outcome"] == "cancelled"

    lost = queue(sendonce, url, "3")
    sendonce.lose_the_answer(after_delivery=False)
    pending = sendonce.without_relay("withdraw", lost, "--wait", "0")
    assert "being withdrawn" in pending.error(3)["message"] and pending.json["outcome"] == "pending"
    sendonce.deliver()
    assert sendonce("withdraw", lost).ok["outcome"] == "withdrawn"
    item = sendonce("show", lost).ok
    assert (item["reason"], item["may_have_arrived"], sales) == ("withdrawn", False, [1])


def test_another_server_cannot_tell_and_never_gets_the_request_again(sendonce, server):
    key = queue(sendonce, server.url, "1")
    sendonce.lose_the_answer(after_delivery=False)
    unknown = sendonce("withdraw", key)
    assert "could not be withdrawn" in unknown.error(1)["message"]
    assert unknown.json == {"key": key, "outcome": "unknown", "may_have_arrived": True}
    assert not sendonce("retry", key).ok["may_arrive_twice"]
    assert sendonce("wait", key).error(1)["code"] == "unclear" and not server.requests
