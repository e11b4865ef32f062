"""From format 1 to format 2, with stores that the code of release 0.1.0 writes during the test."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest

from sendonce import DiskFullError, Outbox
from sendonce.db import connect
from sendonce.testing import FakeClock
from tests.formats.contents import FILE, LARGE_PAYLOAD, MADE_AT, ODD_VALUES
from tests.formats.old_programs import IN_FLIGHT_FROM, describe
from tests.outbox.programs import run_in_process, small_disk

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@pytest.fixture
def start_old(first_release):
    def start(program, store):
        command = [sys.executable, "-m", "tests.formats.old_programs", program, str(store)]
        environment = os.environ | {"PYTHONPATH": str(first_release / "src")}
        process = subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2], **PIPES)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


@pytest.fixture
def run_old(start_old):
    def run(program, store):
        process = start_old(program, store)
        output, _ = process.communicate()
        assert process.returncode == -signal.SIGKILL
        return json.loads(output)

    return run


def query(store, sql):
    with connect(store) as database:
        return database.read(lambda tx: tx.execute(sql))


def drained_keys(store):
    keys = []
    with Outbox(store, lambda attempt: keys.append(attempt.key) or "sent") as outbox:
        assert outbox.flush().sent == sum(outbox.counts().values())
    return keys


def test_a_store_killed_in_mid_drain_opens_whole_and_drains_in_order(run_old, path_or_url):
    run_old("drain_half", path_or_url)
    old = run_old("show_and_add", path_or_url)
    assert query(path_or_url, "SELECT count(*) FROM sendonce_arrivals") == [(4,)]
    clock, arrived, bodies = FakeClock(MADE_AT), defaultdict(list), []

    def send(attempt):
        arrived[attempt.lane or attempt.key].append(attempt.key)
        bodies.append(attempt.body if attempt.is_file else attempt.payload)
        return "sent"

    with Outbox(path_or_url, send, clock=clock) as outbox:
        items = list(outbox.items())
        for item, before in zip(items[:-4], old["shown"], strict=True):
            assert describe(item) == before
        assert [item.key for item in items[-4:]] == old["arrivals"]
        assert outbox.counts() == old["counts"] | {
            "waiting": old["counts"]["waiting"] + 4,
            "dropped": 0,
        }
        in_flight = [item for item in items if item.status == "sending"]
        assert [item.payload for item in in_flight] == [5, 4, 5, 6, 7] * 2 + [IN_FLIGHT_FROM]
        assert not any(outbox.cancel(item.key) for item in in_flight)
        assert outbox.add("PUT /notes/1", ODD_VALUES, key="given-key", headers={"a": "b"}).lane

        # Delays, the outage and whatever needs a person still hold their lanes.
        outbox.flush()
        assert sorted(arrived) == sorted(["new", old["arrivals"][-1]])
        clock.advance(3600)
        assert outbox.flush(all_owners=True).sending == 0
        blocked = {f"strict {each}" for each in ("refused", "conflict", "held", "late", "old")}
        assert {item.lane for item in outbox.items("waiting")} == blocked

        stuck = [item.key for item in outbox.items("stuck")]
        new_keys = {key: it.key for key, it in zip(stuck, outbox.retry_many(stuck), strict=True)}
        assert sum(key != new for key, new in new_keys.items()) == 2  # The conflicts.
        assert all(outbox.approve_many(item.key for item in outbox.items("needs_confirmation")))
        outbox.flush(all_owners=True)
        assert outbox.counts() == dict.fromkeys(old["counts"], 0) | {
            "sent": len(items),
            "dropped": 0,
        }

    expected = defaultdict(list)
    for item in items:
        if item.status != "sent":
            expected[item.lane or item.key].append(new_keys.get(item.key, item.key))
    assert arrived == expected
    assert all(each in bodies for each in (FILE, LARGE_PAYLOAD, ODD_VALUES))
    assert query(path_or_url, "SELECT count(*) FROM sendonce_parts") == [(0,)]


def test_a_claim_whose_key_has_expired_since_needs_confirmation(run_old, path_or_url):
    run_old("drain_half", path_or_url)
    clock = FakeClock(MADE_AT + 25 * 3600)
    with Outbox(path_or_url, lambda attempt: "sent", clock=clock) as outbox:
        for owner, in_flight in (("strict singles", [5]), ("strict batches", [4, 5, 6, 7])):
            assert outbox.flush(owner).sent == 0
            asking = outbox.items("needs_confirmation", owner=owner)
            assert {it.payload: it.reason for it in asking} == dict.fromkeys(
                in_flight, "key_expired"
            )
        report = outbox.flush("loose batches")
        assert (report.waiting, report.needs_confirmation) == (0, 4)


def test_an_arrival_that_was_stored_twice_is_sent_once(run_old, tmp_path):
    old = run_old("store_twice", tmp_path / "outbox.db")
    assert "UNIQUE" in old["error"]
    assert drained_keys(tmp_path / "outbox.db") == old["keys"]


def test_an_arrival_with_a_host_too_long_to_index_stops_nothing(run_old, postgres_url):
    old = run_old("add_long_host", postgres_url)
    assert "index row" in old["error"]
    assert drained_keys(postgres_url) == old["keys"]


def test_a_damaged_record_is_stuck_and_holds_only_its_lane(run_old, path_or_url):
    keys = run_old("fill", path_or_url)
    damage = "UPDATE sendonce_items SET record = substr(record, 1, 20) WHERE key = ?"
    with connect(path_or_url) as database:
        database.transact(lambda tx: tx.execute(damage, (keys[2],)))
    with Outbox(path_or_url, lambda attempt: "sent") as outbox:
        outbox.add("/notes", "another lane")
        assert outbox.flush().sent == 3
        assert [(it.key, it.reason) for it in outbox.items("stuck")] == [(keys[2], "damaged")]
        assert [item.key for item in outbox.items(lane="a")] == keys


def test_large_answers_are_migrated_in_bounded_memory(run_old, tmp_path):
    sent = run_old("keep_large_answers", tmp_path / "outbox.db")
    tracemalloc.start()
    try:
        outbox = Outbox(tmp_path / "outbox.db")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    with outbox:
        assert [len(item.answer.body) for item in outbox.items()] == [60_000] * sent
    assert peak < 60_000 * sent


def migrate_without_room(store, folder):
    path = shutil.copy(store, folder)
    with open(f"{folder}/other", "wb") as other:
        other.write(bytes(shutil.disk_usage(folder).free - 100_000))
    with pytest.raises(DiskFullError, match="twice the store's size"):
        Outbox(path)
    os.truncate(other.name, os.path.getsize(other.name) - 2 * os.path.getsize(store))
    print(json.dumps([item.key for item in Outbox(path).items()]))


def test_a_migration_without_room_says_how_much_it_needs(run_old, tmp_path):
    store, folder = tmp_path / "outbox.db", tmp_path / "disk"
    keys = run_old("fill", store)
    connect(store).close()  # Now it is one file.
    folder.mkdir()
    disk = small_disk(folder, 8)
    output = run_in_process(migrate_without_room, str(store), str(folder), prefix=disk)
    assert json.loads(output) == keys


KILLED_MIGRATION = """
import os, signal, sys
from sendonce import Outbox
from sendonce.stores.migrations import format_2

step = getattr(format_2, sys.argv[2])

def run_and_die(sql, *arguments):
    step(sql, *arguments)
    assert sql.tx.execute("SELECT count(*) FROM sendonce_backlog")[0][0] >= 1000
    os.kill(os.getpid(), signal.SIGKILL)

setattr(format_2, sys.argv[2], run_and_die)
Outbox(sys.argv[1])
"""


def test_a_migration_that_is_killed_leaves_format_1_as_it_was(run_old, path_or_url):
    keys = run_old("fill", path_or_url)
    for last_step in ("_schedule", "upgrade"):  # After one page, and just before the commit.
        killed = subprocess.run([sys.executable, "-c", KILLED_MIGRATION, path_or_url, last_step])
        assert killed.returncode == -signal.SIGKILL
    assert run_old("list_keys", path_or_url) == keys
    with Outbox(path_or_url) as outbox:
        assert [item.key for item in outbox.items()] == keys


def test_an_old_process_with_the_store_open_fails_at_every_call(start_old, path_or_url):
    process = start_old("stay_open", path_or_url)
    key = json.loads(process.stdout.readline())
    Outbox(path_or_url).close()
    old = json.loads(process.communicate("\n")[0])
    assert "Upgrade to open it" in old["errors"].pop("open")
    assert [call for call, error in old["errors"].items() if error is None] == []
    assert old["sent"] == []
    assert drained_keys(path_or_url) == [key]
    assert query(path_or_url, "SELECT count(*) FROM sendonce_parts") == [(0,)]


def test_no_add_that_an_old_process_makes_during_the_migration_is_lost(start_old, path_or_url):
    process = start_old("add_until_refused", path_or_url)
    process.stdout.readline()
    with Outbox(path_or_url) as outbox:
        assert json.loads(process.stdout.readline()) == [item.key for item in outbox.items()]


OPEN_AND_ADD = """
import sys
from sendonce import Outbox
import sendonce.stores.migrations.format_2

print(flush=True)
input()
print(Outbox(sys.argv[1]).add("/notes", "new", lane="a").key)
"""


def test_several_processes_can_migrate_at_once(run_old, path_or_url):
    keys = run_old("fill", path_or_url)
    command = [sys.executable, "-c", OPEN_AND_ADD, path_or_url]
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(command, **PIPES)) for _ in range(3)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        added = {process.stdout.readline().strip() for process in processes}
    with Outbox(path_or_url) as outbox:
        stored = [item.key for item in outbox.items()]
        assert (stored[:-3], set(stored[-3:])) == (keys, added)
        assert outbox.counts()["waiting"] == len(keys) + 3
