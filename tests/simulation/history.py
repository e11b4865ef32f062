"""One history: faults and people for a while, then calm, in which everything must settle."""

import logging
import os
import tempfile
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from sendonce.outbox.carrier import new_event_loop

from sendonce import MemoryStore
from sendonce.db import connect, migrate
from sendonce.outbox import sender
from sendonce.server import create_tables
from sendonce.stores import open_store
from sendonce.transports.http_client import HttpClient
from tests.simulation.device import Device
from tests.simulation.judge import Judge
from tests.simulation.network import Network
from tests.simulation.people import People
from tests.simulation.server import EFFECTS, Server
from tests.simulation.setting import setting_for
from tests.simulation.world import Loop, World, installed

MOST_SECONDS_TO_SETTLE = 600
# An idle sender looks less often than a real one, or looking would be most of the work.
_SLOWER = {"POLL_SECONDS": (sender.POLL_SECONDS, 0.7), "UPKEEP_SECONDS": (sender.UPKEEP_SECONDS, 3)}


class Databases(NamedTuple):
    device: object
    server: object


@contextmanager
def databases():
    """Real SQLite files, which one history after another uses. In memory, a sync is free."""
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as at,
        connect(f"{at}/device") as device,
        connect(f"{at}/server") as server,
    ):
        create_tables(server)
        migrate(server, "effects", [EFFECTS])
        yield Databases(open_store(device), server)


def _empty(tx):
    sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'sendonce_formats'"
    for (table,) in tx.execute(sql):
        tx.execute(f"DELETE FROM {table}")


def run_history(seed, files):
    """Returns its world, with `violation`, `trace` and `seen`."""
    files.device.update(lambda view: None)
    files.device.database.transact(_empty)
    files.server.transact(_empty)

    world = World(seed)
    setting = setting_for(world.random)
    world.rates = dict(setting.rates)
    world.trace.append((0.0, setting))
    judge = Judge(world, setting)
    network = Network(world, Server(world, setting, files.server, judge), judge)
    swaps = {"HttpClient": (HttpClient, lambda *_, **__: network), **_SLOWER}
    swaps["new_event_loop"] = (new_event_loop, partial(Loop, world))
    with installed(world, swaps), _failing_on_logged_errors(world):
        device = Device(world, setting, MemoryStore() if setting.in_memory else files.device, judge)
        people = People(world, setting, device, files.server, judge)
        try:
            world.run(lambda: _direct(world, device, network, people, judge))
        except Exception as error:
            error.add_note(f"To replay it: python -m tests.simulation {seed}")
            raise
    return world


def _direct(world, device, network, people, judge):
    device.start_senders()
    for _ in range(world.random.randint(6, 26)):
        world.pause(0, world.random.choice([0.1, 1, 2]))
        if world.strikes("link goes down"):
            network.down_until = world.now + world.random.uniform(1, 10)
        device.misbehave()
        people.do_something()

    world.rates = {}
    world.note("faults stop")
    if world.random.random() < 0.5 and not device.setting.foreign_server:
        world.skew = 0.0
    give_up_at = world.now + MOST_SECONDS_TO_SETTLE
    while people.mend() or network.under_way:
        world.require(world.now < give_up_at, "it settles once the faults stop")
        world.pause(2, 6)
    judge.at_rest()


@contextmanager
def _failing_on_logged_errors(world):
    """A sender outlives a bug by logging it, so the log is the only sign."""

    def judge_record(record):
        words = record.getMessage()
        is_bug = '\n  File "' in words and "NotFoundError" not in words  # It has a traceback.
        if not world.is_over:
            world.require(not is_bug, "nothing raises by surprise", words)
        return False

    log = logging.getLogger("sendonce")
    log.addFilter(judge_record)
    try:
        yield
    finally:
        log.removeFilter(judge_record)
