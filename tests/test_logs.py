"""No log holds what a user wrote, whatever raises it."""

import logging
import subprocess
import sys

import httpx

from sendonce import MemoryStore, Outbox
from sendonce.db import connect
from sendonce.server import Receiver, no_accounts
from tests.support.servers import serving

PRIVATE = "-".join(["card", "4242"])  # A logged frame quotes its line of source.


def refuse(value):
    raise ValueError(value)


def test_a_failure_is_logged_with_its_type_and_place_alone(caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "sendonce")
    outbox = Outbox(MemoryStore(), lambda attempt: refuse(attempt.payload))
    outbox.add("/notes", PRIVATE)
    outbox.flush()
    outbox.subscribe(lambda item: refuse(item.payload))
    outbox.add("/notes", PRIVATE)
    routes = {"POST /notes": lambda tx, request: refuse(request.json())}
    with connect(tmp_path / "server.db") as database:
        database.transact(lambda tx: tx.on_commit(lambda: refuse(PRIVATE)))
        with serving(Receiver(database, routes, owner=no_accounts)) as url:
            answer = httpx.post(f"{url}/notes", json=PRIVATE, headers={"idempotency-key": "k"})
    assert answer.status_code == 500
    assert [record.getMessage().count("in refuse") for record in caplog.records] == [1] * 4
    assert "ValueError" in caplog.text
    assert PRIVATE not in caplog.text + answer.text


def test_our_own_words_are_logged_without_the_exception_before_them(caplog):
    def send(attempt):
        try:
            refuse(attempt.payload)
        except ValueError:
            outbox.add("/notes", 1, using=object())

    outbox = Outbox(MemoryStore(), send)
    outbox.add("/notes", PRIVATE)
    outbox.flush()
    assert "cannot join a transaction" in caplog.text
    assert PRIVATE not in caplog.text


def test_pythons_development_mode_shows_the_message():
    code = "import sendonce as s; o = s.Outbox(s.MemoryStore(), lambda a: int(a.payload))"
    command = [sys.executable, "-X", "dev", "-c", f"{code}; o.add('x', 'ten'); o.flush()"]
    assert "'ten'" in subprocess.run(command, capture_output=True, text=True).stderr
