"""Late commits on PostgreSQL: open transactions add to lanes that two senders are draining."""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random
from typing import NamedTuple

from sendonce import Outbox

WRITERS = 4
SITUATIONS = ["committed after a later item had arrived"]


class _Add(NamedTuple):
    """The times are from one counter. The first is also the item's payload."""

    began: int
    committed: int
    lane: str


def run_late_commits(url, items, seed=0):
    clock, arrivals = itertools.count(), []

    async def send(attempt):
        arrivals.append((attempt.payload, next(clock)))
        return "sent"

    def write(writer):
        random = Random(seed * WRITERS + writer)
        with Outbox(url) as outbox:
            return [_add(outbox, random, clock) for _ in range(items // WRITERS)]

    with ExitStack() as stack:
        for _ in range(2):
            outbox = stack.enter_context(Outbox(url, send))
            stack.enter_context(outbox.running())
        with ThreadPoolExecutor(WRITERS) as pool:
            adds = [add for each in pool.map(write, range(WRITERS)) for add in each]
        deadline = time.monotonic() + 10
        while outbox.counts()["sent"] < len(adds):
            assert time.monotonic() < deadline, "a late commit is never skipped"
            time.sleep(0.03)
    return _judge(adds, arrivals)


def _add(outbox, random, clock):
    began, lane = next(clock), random.choice("ab")

    def add_and_stay_open(tx):
        outbox.add("note", began, lane=lane, using=tx)
        time.sleep(random.choice([0, 0, 0, 0.01, 0.1]))

    outbox.store.database.transact(add_and_stay_open)
    return _Add(began, next(clock), lane)


def _judge(adds, arrivals):
    arrived_at = dict(arrivals)
    assert len(arrivals) == len(arrived_at) == len(adds), "each item arrives once"
    late = set()
    for first, second in itertools.combinations(sorted(adds), 2):
        if first.lane == second.lane:
            if first.committed < second.began:
                is_in_order = arrived_at[first.began] < arrived_at[second.began]
                assert is_in_order, "adds that do not overlap arrive in order"
            elif arrived_at[second.began] < first.committed:
                late.add(first)
    return Counter({"items accepted": len(adds), SITUATIONS[0]: len(late)})
