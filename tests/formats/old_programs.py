"""Programs that run on release 0.1.0's code: python -m tests.formats.old_programs NAME STORE

Each prints one line of JSON and is then killed.
"""

import json
import os
import random
import signal
import sys
import threading

import sendonce
from sendonce import Answer, BatchLimit, Outbox, Outcome, Policy, Transport
from sendonce.db import connect
from sendonce.testing import FakeClock
from tests.formats.contents import FILE, LARGE_PAYLOAD, MADE_AT, ODD_VALUES

WORDS = "In the server's words."
OUTCOMES = {
    "answered": Outcome.sent(Answer(b'{"id": 1}', 201, {"location": "/notes/1"})),
    "refused": Outcome("refused", WORDS, Answer(b"No.", 422)),
    "conflict": Outcome.conflict(WORDS),
    "failed": Outcome.retry(WORDS),
    "unanswered": Outcome.no_answer(WORDS),
    "delayed": Outcome.busy(WORDS, after=600),
    "offline": Outcome.offline("No route to host"),
}
BATCHES = "https://batches.test"
LANE_LENGTH = 20
IN_FLIGHT_FROM = 5
LONG_HOST = "".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz0123456789", k=3000))
_SHOWN = """key kind owner lane payload headers content_type size written_at status reason touched
    held attempts last_error ask_by sent_at answer waits_behind offline_cause offline_since
    next_try_at"""


def describe(item):
    return {name: repr(getattr(item, name)) for name in _SHOWN.split()}


def report(value):
    print(json.dumps(value), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


class Server(Transport):
    """Never answers a request that reaches an item of number `IN_FLIGHT_FROM`."""

    def __init__(self):
        self.hung = threading.Semaphore(0)

    def __call__(self, attempt):
        return self.send_batch([attempt])[0]

    def key_lifetime_for(self, kind):
        return 24 * 3600

    def batch_limit(self, destination):
        return BatchLimit(4, 10_000) if destination == BATCHES else None

    def send_batch(self, attempts):
        if any(each.payload == IN_FLIGHT_FROM for each in attempts):
            self.hung.release()
            threading.Event().wait()
        return [OUTCOMES.get(str(each.payload), Outcome.sent()) for each in attempts]


def drain_half(store):
    server, clock = Server(), FakeClock(MADE_AT)
    strict = Outbox(store, server, clock=clock)
    loose = Outbox(store, server, Policy(strict_order=False), clock=clock)
    for name, outbox in (("strict", strict), ("loose", loose)):
        for outcome in OUTCOMES:
            kind = "https://down.test/" if outcome == "offline" else "/notes"
            outbox.add(kind, outcome, lane=f"{name} {outcome}")
            outbox.add(kind, "behind", lane=f"{name} {outcome}")
        outbox.add("/notes", "held", lane=f"{name} held", decide=lambda _: "hold")
        outbox.add("/notes", "behind", lane=f"{name} held")
        outbox.add("/notes", "past its time", lane=f"{name} late", ask_after=0)
        outbox.add("/notes", "behind", lane=f"{name} late")
        outbox.add("/notes", "too old", lane=f"{name} old", written_at=MADE_AT - 40 * 24 * 3600)
        outbox.add("/notes", "behind", lane=f"{name} old")
    lane = "strict refused"
    strict.add("PUT /notes/1", ODD_VALUES, lane=lane, key="given-key", headers={"A": "b"})
    strict.add("/notes", LARGE_PAYLOAD, lane=lane)
    strict.add_file("PUT /files", FILE, content_type="image/png", lane=lane)
    strict.approve(strict.add("/notes", "approved", ask_after=0, lane=lane).key)
    for outcome in ("answered", "refused", "delayed"):
        strict.add("/notes", outcome)
    strict.flush()

    # The migration reads 1,000 items at a time. Put that line through the first batch in flight.
    filling = 1000 - sum(strict.counts().values()) - LANE_LENGTH - IN_FLIGHT_FROM
    strict.add_many("/notes", ["filling"] * filling, owner="filling")
    for name, outbox in (("strict", strict), ("loose", loose)):
        for way, kind in (("singles", "/notes"), ("batches", f"{BATCHES}/notes")):
            outbox.add_many(kind, range(LANE_LENGTH), lane=f"{name} {way}", owner=f"{name} {way}")
    loose.add("/notes", IN_FLIGHT_FROM, owner="no lane")
    for owner in ("strict singles", "strict batches", "loose singles", "loose batches", "no lane"):
        threading.Thread(target=strict.flush, args=(owner,), daemon=True).start()
        assert server.hung.acquire(timeout=60)
    report(None)


def show_and_add(store):
    """Any read would file the arrivals, so they come last."""
    outbox = Outbox(store, clock=FakeClock(MADE_AT))
    shown = [describe(item) for item in outbox.items()]
    counts = outbox.counts()
    arrivals = [
        outbox.add("/notes", "unfiled", lane="strict refused"),
        outbox.add("/notes", "unfiled", lane="strict singles", owner="strict singles"),
        outbox.add("/notes", "unfiled", lane="new"),
        outbox.add("/notes", "unfiled"),
    ]
    report({"shown": shown, "counts": counts, "arrivals": [item.key for item in arrivals]})


def list_keys(store):
    report([item.key for item in Outbox(store).items()])


def fill(store):
    outbox = Outbox(store)
    outbox.add_many("/notes", range(1200), lane="a")
    report([item.key for item in outbox.items()] + [outbox.add("/notes", 1200, lane="a").key])


def keep_large_answers(store):
    outbox = Outbox(store, lambda attempt: Outcome.sent(bytes(60_000)))
    outbox.add_many("/notes", range(400))
    report(outbox.flush().sent)


def store_twice(store):
    """What a signal did to a shared commit: one copy is filed, and another pair is not."""
    database = connect(store)
    outbox = Outbox(database)

    def arrivals():
        return database.read(lambda tx: tx.execute("SELECT record FROM sendonce_arrivals"))

    keys = [outbox.add("/notes", 0, lane="a").key]
    filed = arrivals()
    outbox.counts()
    keys += [outbox.add("/notes", n, lane="a").key for n in (1, 2)]
    copies = filed + arrivals()[:1]
    insert = "INSERT INTO sendonce_arrivals (record) VALUES (?)"
    database.transact(lambda tx: tx.execute_many(insert, copies))
    report({"keys": keys, "error": error_of(outbox.counts)})


def add_long_host(store):
    outbox = Outbox(store)
    kinds = [f"https://{LONG_HOST}/notes", "/notes"]
    keys = [outbox.add(kind, n, lane="a").key for n, kind in enumerate(kinds)]
    report({"keys": keys, "error": error_of(outbox.counts)})


def stay_open(store):
    """Goes on after a line of input."""
    sent = []
    database = connect(store)
    outbox = Outbox(database, lambda attempt: sent.append(attempt.key) or "sent")
    key = outbox.add("/notes", "before").key
    print(json.dumps(key), flush=True)
    input()
    calls = {
        "add": lambda: outbox.add("/notes", 1),
        "key": lambda: outbox.add("/notes", 1, key="given-key"),
        "decide": lambda: outbox.add("/notes", 1, decide=lambda _: None),
        "using": lambda: database.transact(lambda tx: outbox.add("/notes", 1, using=tx)),
        "add_many": lambda: outbox.add_many("/notes", range(300)),
        "add_file": lambda: outbox.add_file("/files", FILE),
        "counts": outbox.counts,
        "cancel": lambda: outbox.cancel(key),
        "flush": outbox.flush,
        "open": lambda: Outbox(store),
    }
    report({"errors": {name: error_of(call) for name, call in calls.items()}, "sent": sent})


def add_until_refused(store):
    outbox, keys = Outbox(store), []
    while not error_of(lambda: keys.append(outbox.add("/notes", 1, lane="a").key)):
        if len(keys) == 20:
            print(flush=True)
        if len(keys) % 7 == 0:
            error_of(outbox.counts)  # It files the arrivals, which locks more tables.
    report(keys)


def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


if __name__ == "__main__":
    assert sendonce.__file__.startswith(os.environ["PYTHONPATH"])
    globals()[sys.argv[1]](sys.argv[2])
