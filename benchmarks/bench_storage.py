"""The disk that a queued item takes, and the cost of migrating from format 1."""

import multiprocessing
import os
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import PAYLOAD, Row, scratch, seconds_for
from sendonce import Outbox

READINGS = 200_000
MIGRATED = 1_000_000
FIRST_RELEASE = "5a98dc3"
FILL = """
import sys
from benchmarks.bench_storage import fill
from sendonce import Outbox
with Outbox(sys.argv[1]) as outbox:
    fill(outbox)
"""


def bytes_for_each_reading(lane):
    readings = ({"sensor": "temp-7", "at": 1_800_000_000 + n, "c": 21.25} for n in range(READINGS))
    with scratch() as folder:
        with Outbox(folder / "readings.db") as outbox:
            outbox.add_many("POST /readings", readings, lane=lane)
            assert next(outbox.items()).size == 45
        return sum(file.stat().st_size for file in folder.iterdir()) / READINGS


def fill(outbox):
    payloads = ({**PAYLOAD, "n": number} for number in range(MIGRATED))
    outbox.add_many("POST /sales", payloads, lane=lambda each: f"lane-{each['n'] % 50}")


def migrate(path):
    """In a process of its own, for its peak of memory."""
    took = seconds_for(lambda: Outbox(path).close())
    with Outbox(path) as outbox:
        assert outbox.counts()["waiting"] == MIGRATED
    return took, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def migration_rows():
    with scratch() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "src"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        old = os.environ | {"PYTHONPATH": str(folder / "src")}
        subprocess.run([sys.executable, "-c", FILL, folder / "old.db"], env=old, check=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            took, megabytes = pool.submit(migrate, folder / "old.db").result()
        with Outbox(folder / "new.db") as outbox:
            adding = {"adding them with `add_many`": seconds_for(lambda: fill(outbox))}
    yield Row("Migrating 1,000,000 items from format 1", "s", took, adding, 3, lower_is_better=True)
    yield Row("Resident memory for that", "MB", megabytes, {}, 100, lower_is_better=True)


def rows():
    for work, lane in (("in a lane", "gateway"), ("without a lane", None)):
        size = bytes_for_each_reading(lane)
        yield Row(f"Disk for a queued 45-byte reading, {work}", "bytes", size, {}, 180, True)
    yield from migration_rows()
