"""Power loss: whatever `add` returned, or the server confirmed, is still there afterwards.

A device and a server each have a disk. One stops in mid-call, through a power cut or a kill.
A kill loses nothing by itself, but leaves unsynced writes for the next process to rely on.
"""

import itertools
import json
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

import apsw

from sendonce import Outbox, Outcome, Policy, StoreError
from sendonce.server import Request, create_tables, handle_idempotent
from tests.soak.disk import Disk, mounted
from tests.support.ledger_app import entries, open_ledger, write_entry

STOPS_EACH = 10
SITUATIONS = [
    "device lost power",
    "server lost power",
    "device was killed",
    "server was killed",
    "stopped at a write",
    "stopped at a sync",
    "unsynced sectors lost",
    "unsynced sectors kept",
    "answer replayed",
]
_POLICY = Policy.unattended(concurrency=1, retry_delays=[3600])


def run_power_cuts(seeds):
    seen = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            try:
                _Trial(Path(folder), Random(seed), seen).run()
            except AssertionError as error:
                raise AssertionError(f"{error} (power-loss seed {seed})") from error
    return seen


class _Trial:
    def __init__(self, folder, random, seen):
        self._random = random
        self._seen = seen
        self._disks = {name: Disk(folder / name, random, seen) for name in ("device", "server")}
        self._numbers = itertools.count()
        self._groups = []  # The numbers of each add that was begun.
        self._accepted = set()
        self._cancelled = set()
        self._may_be_cancelled = set()
        self._left = set()
        self._confirmed = set()

    def run(self):
        for _ in range(STOPS_EACH):
            name, is_kill = self._random.choice(list(self._disks)), self._random.random() < 0.5
            disk = self._disks[name]
            self._work_until_it_stops(disk)
            self._seen[f"{name} {'was killed' if is_kill else 'lost power'}"] += 1
            if not is_kill:
                disk.lose_power()
        with mounted(self._disks.values()):
            self._open()
            self._flush()
            assert self._outbox.counts()["waiting"] == 0, "all is sent in the end"
            self._check()

    def _work_until_it_stops(self, disk):
        deeds = [self._add, self._add_many, self._add_file, self._cancel, self._flush]
        disk.calls_left = self._random.randrange(self._random.choice([2, 30, 300]))
        with mounted(self._disks.values()):
            try:
                self._open()
                for deed in self._random.choices(deeds, [4, 1, 1, 1, 3], k=30):
                    if not disk.has_stopped:
                        deed()
            except (StoreError, apsw.IOError):
                if not disk.has_stopped:
                    raise
            disk.calls_left = -1  # No chance to close in good order.
        disk.calls_left = None

    def _open(self):
        self._server = open_ledger(self._disks["server"].folder / "server")
        create_tables(self._server)
        self._outbox = Outbox(self._disks["device"].folder / "outbox", self._send, _POLICY)
        self._check()

    def _send(self, attempt):
        n = json.loads(attempt.body)["n"]
        self._left.add(n)
        request = Request("POST", "/", {"idempotency-key": attempt.key}, attempt.body, owner="")
        try:
            response = self._server.transact(lambda tx: handle_idempotent(tx, request, write_entry))
        except StoreError:
            return Outcome.no_answer()
        self._seen["answer replayed"] += "idempotent-replayed" in dict(response.headers)
        self._confirmed.add(n)
        return Outcome.sent(n)

    def _flush(self):
        self._outbox.wake()
        self._outbox.flush()

    def _store(self, count, add):
        numbers = [next(self._numbers) for _ in range(count)]
        self._groups.append(set(numbers))
        lane = self._random.choice("ab")
        padding = "x" * self._random.choice([0, 100, 9000])
        add([{"lane": lane, "n": n, "padding": padding} for n in numbers], lane)
        self._accepted.update(numbers)
        self._seen["items accepted"] += count

    def _add(self):
        self._store(1, lambda payloads, lane: self._outbox.add("/", payloads[0], lane=lane))

    def _add_many(self):
        self._store(4, lambda payloads, lane: self._outbox.add_many("/", payloads, lane=lane))

    def _add_file(self):
        def add(payloads, lane):
            body = json.dumps(payloads[0]).encode()
            self._outbox.add_file(f"/{payloads[0]['n']}", body, lane=lane)

        self._store(1, add)

    def _cancel(self):
        if untouched := [item for item in self._outbox.items("waiting") if not item.touched]:
            item = self._random.choice(untouched)
            n = _number_of(item)
            self._may_be_cancelled.add(n)
            assert self._outbox.cancel(item.key), "an untouched item can be cancelled"
            self._cancelled.add(n)

    def _check(self):
        for database in (self._server, self._outbox.store.database):
            verdict = database.read(lambda tx: tx.execute("PRAGMA integrity_check"))
            assert verdict == [("ok",)], "the file is sound"
        lanes = entries(self._server)
        arrived = [n for lane in lanes.values() for n in lane]
        assert len(arrived) == len(set(arrived)), "nothing arrives twice"
        assert all(lane == sorted(lane) for lane in lanes.values()), "a lane arrives in order"
        assert self._confirmed <= set(arrived), "what the server confirmed is still there"
        keys = self._server.read(lambda tx: tx.execute("SELECT key FROM sendonce_keys"))
        assert len(keys) == len(arrived), "a key and its effect are stored together"

        held = {_number_of(item): item for item in self._outbox.items()}
        assert self._accepted - self._may_be_cancelled <= held.keys(), "what add returned is there"
        assert not self._cancelled & {*held, *arrived}, "a cancelled item stays away"
        assert all(n in held and held[n].touched for n in self._left), "what left is touched"
        for group in self._groups:
            rest = group - self._may_be_cancelled
            assert rest <= held.keys() or not rest & held.keys(), "add_many stores all or none"


def _number_of(item):
    if item.status == "sent":
        return item.answer.json()
    return int(item.kind[1:]) if item.is_file else item.payload["n"]
