"""`send={...}`, `to=`, `Destination`, and whose items a sender serves."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from sendonce import AsyncOutbox, Destination, Http, InvalidInputError, Outbox, Outcome, Policy
from tests.outbox.helpers import DAY, PATIENCE, Gate, Script, raw_server
from tests.support.servers import eventually

TOKEN = ContextVar("token")


def test_each_item_goes_to_its_name_and_a_lane_keeps_its_order_across_names(path_or_url):
    arrived = []

    def send_as(name):
        return lambda attempt: arrived.append((name, attempt.to, attempt.payload)) or "sent"

    names = ["pay", "mail", None, "mail", "pay"]
    with Outbox(path_or_url, {name: send_as(name) for name in names}) as outbox:
        for n, name in enumerate(names):
            assert outbox.add("note", n, to=name, lane="a").to == name
        assert outbox.flush().sent == 5
    assert arrived == [(name, name, n) for n, name in enumerate(names)]


def test_a_sender_leaves_names_that_it_lacks_and_reports_them(path_or_url, send):
    with Outbox(path_or_url) as queue, Outbox(path_or_url, {"mail": send}) as mailer:
        queue.add("note", "mail 1", to="mail", lane="a")
        queue.add("note", "pay", to="pay", lane="a")
        queue.add("note", "mail 2", to="mail", lane="a")
        queue.add("note", "no name")
        report = mailer.flush()
        assert (report.sent, report.waiting, report.next_check_in) == (1, 3, None)
        assert report.unknown_destinations == (None, "pay")
        assert not any(item.touched for item in queue.items("waiting"))
        with Outbox(path_or_url, {"pay": send}) as payer:
            assert payer.flush().unknown_destinations == (None, "mail")
        assert mailer.flush().unknown_destinations == (None,)
    assert send.arrived == ["mail 1", "pay", "mail 2"]


def test_a_given_key_cannot_be_used_again_for_another_name(path_or_url):
    with Outbox(path_or_url) as outbox:
        outbox.add("note", 1, to="pay", key="given-key")
        with pytest.raises(InvalidInputError, match="other content"):
            outbox.add("note", 1, to="mail", key="given-key")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"to": "paymnets"}, "no destination 'paymnets'.*are 'payments'"),
        ({"to": None}, "needs to="),
        ({"to": ""}, "to="),
        ({"to": "two words"}, "to="),
        ({"to": "x" * 65}, "to="),
        ({"to": 1}, "to="),
        ({"lane": "x" * 256}, "lane"),
        ({"owner": "x" * 256}, "owner"),
        ({"kind": "x" * 8001}, "kind"),
        ({"kind": f"POST https://{'x' * 3000}/notes"}, "host"),
    ],
)
def test_a_bad_value_is_refused_by_name_and_changes_nothing(path, send, options, says):
    options = {"kind": "note", "to": "payments"} | options
    kind = options.pop("kind")
    with Outbox(path, {"payments": send}) as outbox:
        key = outbox.add("note", 0, to="payments").key
        for add, content in ((outbox.add, 1), (outbox.add_many, [1]), (outbox.add_file, b"1")):
            with pytest.raises(InvalidInputError, match=says):
                add(kind, content, **options)
        with pytest.raises(InvalidInputError, match=says):
            asyncio.run(AsyncOutbox(outbox.store, {"payments": send}).add(kind, 1, **options))
        assert [item.key for item in outbox.items()] == [key]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rate", [0, -1, math.nan, math.inf, True, "5"]),
        ("concurrency", [0, 1.5, 1001, math.inf, True]),
        ("key_lifetime", [0, -1, math.nan, "1d"]),
    ],
)
def test_a_bad_limit_is_refused_by_name(send, name, values):
    for value in values:
        with pytest.raises(InvalidInputError, match=f"^{name} must"):
            Destination(send, **{name: value})


def test_the_longest_values_that_are_accepted_fit_every_index(path_or_url, clock, send):
    def wide(count, start):  # Four bytes each, and in no pattern that would compress.
        return "".join(chr(0x20000 + pow(n, 5, 40_009)) for n in range(start, start + count))

    to, owner, lane = wide(64, 100), wide(255, 1000), wide(255, 2000)
    kind = f"https://{wide(292, 3000)}/{wide(7000, 4000)}"
    send.plan(0, Outcome.unauthorized(), "offline", "retry")
    with Outbox(path_or_url, {to: Destination(send, rate=1)}, clock=clock) as outbox:
        outbox.add(kind, 0, to=to, owner=owner, lane=lane, key="k" * 128)
        for _ in range(4):
            outbox.flush(owner)
            clock.advance(60)
    assert send.arrived == [0]


@pytest.mark.parametrize("rate", [1 / 16, 32])
def test_a_rate_holds_among_two_senders_and_all_owners(path_or_url, clock, rate):
    times, start = [], clock.now
    send = {
        "slow": Destination(lambda attempt: times.append(clock.now) or "sent", rate=rate),
        "free": Script(),
    }
    with (
        Outbox(path_or_url, send, clock=clock) as one,
        Outbox(path_or_url, send, clock=clock) as other,
        ThreadPoolExecutor(2) as threads,
    ):
        for owner in ("ada", "bob"):
            one.add_many("note", range(10), to="slow", owner=owner)
        one.add_many("note", range(20), to="free")
        for _ in range(10):
            list(threads.map(lambda outbox: outbox.flush(all_owners=True), (one, other)))
            assert one.flush(all_owners=True).next_check_in == times[-1] + 1 / rate - clock.now
            clock.advance(0.5 / rate)
        assert len(send["free"].arrived) == 20
    assert [(time - start) * rate for time in times] == [0, 1, 2, 3, 4]


def test_a_rate_saves_up_no_burst_and_survives_a_clock_set_back(path_or_url, clock, send):
    with Outbox(path_or_url, Destination(send, rate=0.1), clock=clock) as outbox:
        outbox.add_many("note", range(10))
        for jump in (0, DAY, -DAY):
            clock.advance(jump)
            assert outbox.flush().sent == 1


def test_a_flush_waits_for_a_fast_rate(path_or_url, send):
    with Outbox(path_or_url, Destination(send, rate=200)) as outbox:
        outbox.add_many("note", range(30))
        assert outbox.flush().sent == 30


def test_a_destinations_concurrency_replaces_the_policys(path_or_url):
    gate = Gate()
    send = {"one": Destination(gate, concurrency=1), "five": Destination(gate, concurrency=5)}
    with Outbox(path_or_url, send | {"three": gate}, Policy(concurrency=3)) as outbox:
        for to in ("one", "five", "three"):
            outbox.add_many("note", range(10), to=to)
        with outbox.running():
            gate.wait_until_reached()
            in_flight = [item.to for item in outbox.items("sending")]
            gate.open()
    assert in_flight == ["one"] + ["five"] * 5 + ["three"] * 3


@pytest.mark.parametrize(("lifetime", "seconds"), [(None, DAY), (60, 60), (math.inf, None)])
def test_a_function_does_not_resend_a_key_that_may_be_forgotten(
    path_or_url, clock, send, lifetime, seconds
):
    send.default = "no_answer"
    destination = send if lifetime is None else Destination(send, key_lifetime=lifetime)
    with Outbox(path_or_url, destination, Policy.unattended(), clock=clock) as outbox:
        key = outbox.add("note", 0).key
        for wait in ((seconds or 100 * DAY) - 10, 10, 0):
            outbox.flush()
            clock.advance(wait)
        expected = (2, "key_expired") if seconds else (3, None)
        assert (len(send.tried), outbox.get(key).reason) == expected


def test_a_report_counts_what_other_owners_have_left(path_or_url, send):
    with Outbox(path_or_url, send) as outbox:
        for owner, count in (("ada", 2), ("bob", 3)):
            outbox.add_many("note", range(count), owner=owner)
        outbox.add("note", "held", owner="bob", decide=lambda _: "hold")
        reports = [outbox.flush(), outbox.flush("ada"), outbox.flush(all_owners=True)]
        assert [(it.sent, it.waiting, it.other_owners) for it in reports] == [
            (0, 0, 6),
            (2, 0, 4),
            (3, 0, 0),
        ]
        assert reports[-1].needs_confirmation == 1
        with pytest.raises(InvalidInputError, match="not both"):
            outbox.flush("ada", all_owners=True)


def test_a_backend_sends_for_hundreds_of_owners(path_or_url, send):
    async def main():
        async with AsyncOutbox(path_or_url, send) as outbox:
            adds = [outbox.add("note", n, owner=f"user {n}", lane="a") for n in range(300)]
            await asyncio.gather(*adds)
            assert (await outbox.flush(all_owners=True)).sent == 300
            async with outbox.running(all_owners=True):
                for owner in ("ada", None):
                    item = await outbox.add("note", 0, owner=owner)
                    assert (await outbox.wait(item.key, PATIENCE)).status == "sent"

    asyncio.run(main())


def test_an_attempt_that_ends_within_the_grace_counts_and_no_other_starts(path_or_url):
    started, stopping = threading.Event(), threading.Event()

    async def send(attempt):
        started.set()
        await asyncio.to_thread(stopping.wait, PATIENCE)
        return "sent"

    async def main():
        async with AsyncOutbox(path_or_url, send) as outbox:
            await outbox.add_many("note", range(2), lane="a")
            async with outbox.running(grace=PATIENCE):
                assert await asyncio.to_thread(started.wait, PATIENCE)
                asyncio.get_running_loop().call_soon(stopping.set)  # Once the block has ended.
            return [(item.status, item.touched) async for item in outbox.items()]

    assert asyncio.run(main()) == [("sent", True), ("waiting", False)]


def test_an_attempt_that_outlasts_the_grace_goes_again_under_its_key(path_or_url, send):
    gate = Gate("no_answer")
    send.plan(0, gate)
    with Outbox(path_or_url, send) as outbox:
        key = outbox.add("note", 0).key
        with outbox.running(grace=0.01):
            gate.wait_until_reached()
        item = outbox.get(key)
        assert (item.status, item.touched, item.attempts) == ("waiting", True, 0)
        assert send.attempts[0].cancelled.is_set()
        gate.open()
        assert outbox.flush().sent == 1
    assert [attempt.key for attempt in send.attempts] == [key, key]


def test_async_headers_run_on_the_callers_loop_and_in_its_context(path):
    async def main(url):
        loop = asyncio.get_running_loop()

        async def headers(attempt):
            assert asyncio.get_running_loop() is loop
            return {"authorization": f"{TOKEN.get()} {attempt.owner}"}

        TOKEN.set("Bearer")
        async with AsyncOutbox(path, Http(url, headers=headers)) as outbox:
            await outbox.add("POST /notes", 0, owner="ada")
            await outbox.flush("ada")
            async with outbox.running("bob"):
                await outbox.add_file("POST /files", bytes(2_000_000), owner="bob")
                await asyncio.to_thread(eventually, lambda: outbox.sync.counts()["sent"] == 2)

    with raw_server() as server:
        asyncio.run(main(server.url))
    assert [seen.headers["authorization"] for seen in server.seen] == ["Bearer ada", "Bearer bob"]


def test_async_headers_work_for_a_plain_outbox_and_an_error_sends_nothing(path, clock):
    tokens = []

    async def headers(attempt):
        await asyncio.sleep(0)
        return {"authorization": tokens[0]}

    with (
        raw_server() as server,
        Outbox(path, Http(server.url, headers=headers), clock=clock) as outbox,
    ):
        key = outbox.add("POST /notes", 0).key
        outbox.flush()
        item = outbox.get(key)
        assert (item.touched, item.attempts) == (False, 0) and "IndexError" in item.last_error
        tokens.append("Bearer new")
        clock.advance(1)
        outbox.flush()
    assert [seen.headers["authorization"] for seen in server.seen] == tokens
