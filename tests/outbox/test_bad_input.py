"""Bad input raises an error of ours that names the cause, and leaves the queue as it was."""

import io
import math
import os
from datetime import date, datetime
from decimal import Decimal

import apsw
import pytest

from sendonce import (
    DiskFullError,
    Http,
    InvalidInputError,
    MemoryStore,
    Outbox,
    StoreError,
    StoreFormatError,
)
from sendonce.db import connect
from sendonce.outbox import files


@pytest.fixture
def outbox(path):
    with Outbox(path) as outbox:
        outbox.add("note", "there before")
        yield outbox
        assert [item.payload for item in outbox.items()] == ["there before"]


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ({"tags": {1}}, "payload['tags'] is of type set"),
        ([0, {"photo": b""}], "payload[1]['photo'] is of type bytes"),
        ({"day": date.min}, "payload['day'] is of type date"),
        (Decimal(1), "payload is of type Decimal"),
        ([math.nan], "payload[0] is nan"),
        ({"a": -math.inf}, "payload['a'] is -inf"),
        ({"a": {1: 2}}, "payload['a'] has the key 1"),
        ({"\ud800": 1}, "has the key '\\ud800'"),
        (["ok", "\udc00"], "payload[1] holds a lone surrogate"),
        (lambda: nested(65), "deeper than 64"),
        (lambda: nested(100_000), "deeper than 64"),
        (circular, "contains itself"),
        (lambda: "x" * (8 << 20), "larger than 8 MiB"),
        (lambda: ["\xe9" * (5 << 20)], "larger than 8 MiB"),
        (lambda: [["x" * 1000] * 1000] * 1000, "larger than 8 MiB"),
        (lambda: 10**5000, "digits"),
    ],
)
def test_a_payload_that_is_not_plain_json(outbox, payload, cause):
    with pytest.raises(InvalidInputError) as raised:
        outbox.add("note", payload() if callable(payload) else payload)
    assert cause in str(raised.value)


def test_a_payload_at_the_limits_is_taken(path):
    with Outbox(path) as outbox:
        for payload in (nested(64), "x" * ((8 << 20) - 2)):
            assert outbox.get(outbox.add("note", payload).key).payload == payload


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *[({"key": key}, "8 to 128") for key in ("", "short", "x" * 129, "with space", 12345678)],
        *[({"key": key}, "8 to 128") for key in ("newline-1\n", "caf\xe9-0001", b"bytes-001")],
        *[({"kind": kind}, "kind must") for kind in ("", None, ["a"], "a\r\nb", "x" * 8001)],
        *[({"lane": lane}, "lane must") for lane in ("", 3, "a\0", "\ud800", "x" * 256)],
        *[({"owner": owner}, "owner must") for owner in ("", 7, "a\n")],
        ({"kind": "https://ann:secret@example.com/"}, "password"),
        ({"headers": {"Authorization": "secret"}}, "would be stored"),
        ({"headers": {"COOKIE": "secret"}}, "would be stored"),
        ({"headers": {"Idempotency-Key": "x"}}, "sets the idempotency-key"),
        ({"headers": {"a": "secret\r\nb: c"}}, "one line"),
        ({"headers": {"a": 1}}, "one line"),
        ({"headers": {"a b": "c"}}, "one word"),
        ({"headers": {"a": "x" * 8000}}, "8000"),
        ({"headers": "a: secret"}, "mapping"),
        ({"written_at": datetime(2027, 1, 1)}, "time zone"),
        *[({"written_at": at}, "written_at") for at in ("today", math.nan, -1, 1.8e12, True)],
        *[({"ask_after": after}, "ask_after") for after in (-1, "1h", math.nan)],
        ({"decide": "hold"}, "decide must be a function"),
        ({"decide": lambda items: True}, "decide must return"),
        ({"using": object()}, "using"),
    ],
)
def test_a_bad_argument_of_add(outbox, options, cause):
    with pytest.raises(InvalidInputError, match=cause) as raised:
        outbox.add(**{"kind": "note", "payload": 1, **options})
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda outbox: outbox.add_many("note", "text"), "several payloads"),
        (lambda outbox: outbox.add_many("note", {"a": 1}), "several payloads"),
        (lambda outbox: outbox.add_many("note", ["a", 2], lane=lambda x: x), "At index 1: lane"),
        (lambda outbox: outbox.add_file("file", "no-such-file"), "No such file"),
        (lambda outbox: outbox.add_file("file", os.curdir), "Cannot read"),
        (lambda outbox: outbox.add_file("file", io.StringIO("text")), "binary mode"),
        (lambda outbox: outbox.add_file("file", b"", content_type="a\nb"), "content-type"),
        (lambda outbox: outbox.items("failed"), "status must be one of"),
        (lambda outbox: outbox.counts(7), "owner"),
        (lambda outbox: outbox.cancel(next(outbox.items())), "an item's key"),
        (lambda outbox: outbox.retry_many("one-key-0001"), "several keys"),
        (lambda outbox: outbox.wait("one-key-0001", -1), "timeout"),
        (lambda outbox: outbox.subscribe(None), "listener"),
        (lambda outbox: outbox.flush(), "only queues"),
        (lambda outbox: Outbox(outbox.store, "https://example.com"), "Http"),
        (lambda outbox: Outbox(outbox.store, policy={}), "Policy"),
        (lambda outbox: Outbox(MemoryStore()).add("note", 1, using=1), "cannot join"),
    ],
)
def test_a_bad_call(outbox, call, cause):
    with pytest.raises(InvalidInputError, match=cause):
        call(outbox)


def test_a_file_past_the_limit(outbox, monkeypatch):
    assert files.MAX_FILE_BYTES == 100 << 20
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(InvalidInputError, match="larger than 1 MiB"):
        outbox.add_file("file", bytes((1 << 20) + 1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *[
            ({"base_url": url}, "base_url")
            for url in ("example.com", "ftp://a", None, "http://a?b")
        ],
        *[({"base_url": url}, "base_url") for url in ("http://a:port", "http://:80", "http://[")],
        ({"base_url": "https://ann:secret@example.com"}, "password"),
        ({"headers": {"Authorization": "secret\nmore"}}, "one line"),
        ({"key_lifetime": 0}, "key_lifetime"),
        ({"ca_bundle": "no-such-file"}, "No such file"),
        ({"client_cert": os.__file__}, "not a PEM"),
        ({"proxy": "http://ann:secret@["}, "proxy"),
    ],
)
def test_a_bad_option_of_http(options, cause):
    with pytest.raises(InvalidInputError, match=cause) as raised:
        Http(**{"base_url": "https://example.com", **options})
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("location", ["", ":memory:", None, 3, "a\0b", "mysql://ann:secret@host"])
def test_a_location_that_is_no_path(location):
    with pytest.raises(InvalidInputError, match="path") as raised:
        Outbox(location)
    assert "secret" not in str(raised.value)


def test_a_folder_or_a_path_in_none(tmp_path):
    with pytest.raises(StoreError, match=r"Is a directory|Permission denied"):
        Outbox(tmp_path)
    with pytest.raises(StoreError, match="No such file"):
        Outbox(tmp_path / "missing" / "outbox.db")
    assert list(tmp_path.iterdir()) == []


def assert_refused_and_untouched(path, cause, use=lambda outbox: None):
    before = path.read_bytes()
    with pytest.raises(StoreFormatError, match=cause) as raised, Outbox(path) as outbox:
        use(outbox)
    assert path.name in str(raised.value)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"\n", b"{}", b"Dear diary,\n" * 1000])
def test_a_file_that_is_no_database(path, content):
    path.write_bytes(content)
    assert_refused_and_untouched(path, "not a sendonce store")
    assert list(path.parent.iterdir()) == [path]


def run_sql(path, sql):
    connection = apsw.Connection(str(path))
    connection.execute(sql).fetchall()
    connection.close()


def test_another_programs_database_is_shared_only_on_purpose(path):
    run_sql(path, "CREATE TABLE photos (name)")
    assert_refused_and_untouched(path, "another program's database")
    with connect(path) as database:
        assert Outbox(database).add("note", 1).status == "waiting"


def test_a_newer_format(path):
    Outbox(path).close()
    run_sql(path, "UPDATE sendonce_formats SET version = 99")
    assert_refused_and_untouched(path, r"format 99.*Upgrade")


def fill(path):
    with Outbox(path) as outbox:
        outbox.add_many("note", range(500))


@pytest.mark.parametrize("damage", ["cut", "start", "middle"])
def test_a_damaged_file(path, damage):
    fill(path)
    content = path.read_bytes()
    half = len(content) // 2
    path.write_bytes(
        {
            "cut": content[:half],
            "start": content[:100] + b"\xff" * 1000 + content[1100:],
            "middle": content[:half] + b"\xff" * (len(content) - half),
        }[damage]
    )
    assert_refused_and_untouched(path, "damaged", lambda outbox: list(outbox.items()))


def test_a_damaged_item_is_stuck_and_the_others_go(path, send):
    fill(path)
    run_sql(path, "UPDATE sendonce_backlog SET record = x'c1' WHERE id = 7")
    with Outbox(path, send) as outbox:
        assert len(list(outbox.items())) == 500
        assert outbox.flush().sent == 499
        [item] = outbox.items("stuck")
        assert item.reason == "damaged"
        assert outbox.discard(item.key)
    assert 6 not in send.tried


def test_a_database_that_may_grow_no_further(outbox):
    def set_most_pages(pages):
        outbox.store.database.transact(lambda tx: tx.execute(f"PRAGMA max_page_count = {pages}"))

    outbox.counts()
    set_most_pages(1)
    for add in (outbox.add, lambda kind, text: outbox.add_many(kind, [1, text])):
        with pytest.raises(DiskFullError, match="is full"):
            add("note", "x" * 100_000)
