"""Real processes and sockets: two senders that also add, and two servers, killed at random."""

import logging
import multiprocessing
import signal
import time
from collections import Counter
from contextlib import suppress
from random import Random

import uvicorn

from sendonce import Http, Outbox, Policy, StoreError
from sendonce.db import CommitUnknownError
from sendonce.server import Receiver, no_accounts
from tests.support.ledger_app import entries, open_ledger, write_entry
from tests.support.servers import eventually, listening_socket, url_of

# What a writer knows of each number. It is in shared memory, which outlives the writer.
UNUSED, BEGUN, ACCEPTED, REFUSED = range(4)
WRITERS = 2
# On PostgreSQL a dead sender's leases must lapse. So short a time lets live ones lapse too.
_POLICY = Policy.unattended(retry_delays=(0.02, 0.1), claim_timeout=0.4, attempt_timeout=5)
# A fork of a process that has imported everything starts in milliseconds.
_FORKS = multiprocessing.get_context("forkserver")
_PRELOADED = [
    __name__,
    *("sendonce.outbox.sending", "sendonce.stores.postgres", "filelock", "uvloop"),
    *("uvicorn.loops.uvloop", "uvicorn.protocols.http.auto", "uvicorn.lifespan.on"),
]


def run_kills(outbox_at, server_at, items, kills, seed=0, crash_database=None):
    """Until `items` were accepted. `crash_database` is called at every fiftieth kill."""
    _FORKS.set_forkserver_preload(_PRELOADED)
    random, seen = Random(seed), Counter()
    fates = [_FORKS.RawArray("b", 2 * items + 1000) for _ in range(WRITERS)]
    quota = _FORKS.RawValue("q", 0)  # For each writer.
    with listening_socket() as listener, open_ledger(server_at) as ledger, Outbox(outbox_at) as box:
        crew = [_Member("server", _serve, listener, server_at) for _ in range(2)]
        for writer, its_fates in enumerate(fates):
            crew.append(
                _Member("sender", _write, outbox_at, url_of(listener), writer, its_fates, quota)
            )

        def has_sent(least):
            for member in crew:
                member.check()
            return _patiently(box.counts)["sent"] >= least

        try:
            for kill in range(kills):
                # Kills keep pace with the work, so that they meet items in every stage.
                _until(lambda: has_sent(items * (kill - 3) // kills))  # noqa: B023
                quota.value = -(-items * (kill + 1) // kills // WRITERS)
                time.sleep(random.uniform(0, 0.06))
                seen["kills with items in flight"] += _patiently(box.counts)["sending"] > 0
                victim = random.choice(crew)
                victim.kill()
                victim.start()
                seen[f"{victim.role}s killed"] += 1
                if crash_database and kill % 50 == 25:
                    crash_database()
                    seen["database crashes"] += 1
            _until(lambda: has_sent(0) and all(_accepted(each) >= quota.value for each in fates))
            _until(lambda: has_sent(sum(_patiently(box.counts).values())))
        finally:
            for member in crew:
                member.kill()
        return seen + _judge(fates, _patiently(lambda: entries(ledger)), box)


def _judge(fates, lanes, outbox):
    arrived = Counter(n for lane in lanes.values() for n in lane)
    by_fate = {fate: set() for fate in range(4)}
    for writer, its_fates in enumerate(fates):
        for place, fate in enumerate(its_fates):
            by_fate[fate].add(place * WRITERS + writer)
    assert set(arrived.values()) == {1}, "nothing arrives twice"
    assert by_fate[ACCEPTED] <= arrived.keys(), "nothing is lost"
    assert not by_fate[REFUSED] & arrived.keys(), "an add that raised stored nothing"
    assert all(ns == sorted(ns) for lane, ns in lanes.items() if lane), "a lane arrives in order"
    answers = [item.answer for item in outbox.items()]
    assert Counter(answer.json()["n"] for answer in answers) == arrived, "sent means arrived"
    return Counter(
        {
            "items accepted": len(by_fate[ACCEPTED]),
            "items arrived": len(arrived),
            "items whose add was cut short": len(by_fate[BEGUN]),
            "answers replayed": sum("idempotent-replayed" in each.headers for each in answers),
        }
    )


class _Member:
    def __init__(self, role, target, *args):
        self.role = role
        self._work = {"target": target, "args": args, "daemon": True}
        self.start()

    def start(self):
        self._process = _FORKS.Process(**self._work)
        self._process.start()

    def check(self):
        assert self._process.exitcode in (None, -signal.SIGKILL), f"no {self.role} dies by itself"

    def kill(self):
        self._process.kill()
        self._process.join()
        self.check()


def _until(has_moved_on):
    deadline = time.monotonic() + 60
    while not has_moved_on():
        assert time.monotonic() < deadline, "sending goes on"
        time.sleep(0.03)


def _patiently(use_database):
    """The database may be starting up."""

    def attempt():
        with suppress(StoreError):
            return [use_database()]

    return eventually(attempt)[0]


def _accepted(fates):
    return bytes(fates).count(ACCEPTED)


def _log_only_bugs():
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: record.exc_info)
    logging.basicConfig(handlers=[handler])


def _serve(listener, location):
    _log_only_bugs()
    routes = {"POST /entries": write_entry}
    app = _patiently(lambda: Receiver(open_ledger(location), routes, owner=no_accounts))
    uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none")).run([listener])


def _write(location, url, writer, fates, quota):
    _log_only_bugs()
    http = Http(url, sendonce_server=True, batches=writer == 0)
    outbox = _patiently(lambda: Outbox(location, http, _POLICY))
    place, accepted = bytes(fates).index(UNUSED), _accepted(fates)
    random = Random(place)
    lanes = [None, *(f"{writer}.{number}" for number in range(8))]
    with outbox.running():
        while True:
            if accepted >= quota.value:
                time.sleep(0.005)
                continue
            count = min(random.choice([1, 1, 1, 20]), quota.value - accepted)
            places = slice(place, place + count)
            fates[places] = [BEGUN] * count
            numbers = range(place * WRITERS + writer, (place + count) * WRITERS, WRITERS)
            fate = _add(outbox, [{"lane": random.choice(lanes), "n": n} for n in numbers])
            fates[places] = [fate] * count
            place += count
            accepted += count * (fate == ACCEPTED)


def _add(outbox, payloads):
    try:
        if len(payloads) == 1:
            outbox.add("/entries", payloads[0], lane=payloads[0]["lane"])
        else:
            outbox.add_many("/entries", payloads, lane=lambda payload: payload["lane"])
    except StoreError as error:
        time.sleep(0.2)
        return BEGUN if isinstance(error, CommitUnknownError) else REFUSED
    return ACCEPTED
