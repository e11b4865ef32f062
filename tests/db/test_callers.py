"""Callers share commits, and nothing else: not their context, and not their interruptions."""

import asyncio
import itertools
import multiprocessing
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import apsw
import pytest

from sendonce.db import connect, migrate

TENANT = ContextVar("tenant")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    with connect(tmp_path / "a.db" if is_sqlite else request.getfixturevalue("postgres_url")) as it:
        yield it


def test_a_function_runs_on_its_callers_thread(database):
    local = threading.local()

    def call(n):
        TENANT.set(n)
        local.tenant = n
        return {database.transact(lambda tx: (TENANT.get(), local.tenant)) for _ in range(40)}

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(call, range(8))) == [{(n, n)} for n in range(8)]


def test_a_function_runs_in_its_tasks_context(database):
    async def call(n):
        TENANT.set(n)
        return await database.transact_async(lambda tx: TENANT.get())

    async def main():
        return await asyncio.gather(*map(call, range(8)))

    assert asyncio.run(main()) == list(range(8))


def in_a_process(fn, *args):
    """So that `fn` has a main thread and a timer of its own, and a hang can be ended."""
    process = multiprocessing.get_context("spawn").Process(target=fn, args=args)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def interrupted(call, after, exception):
    """Whether `call` was ended by a signal handler that raises after so many seconds."""
    raised = []

    def handler(*_):
        raised.append(exception())
        raise raised[0]

    signal.signal(signal.SIGALRM, handler)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, after)
            call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
    except exception as error:
        assert error is raised[0]
        return True
    assert not raised, "The exception was swallowed."
    return False


def write_under_signals(path, exception, other_threads, rounds=600):
    database = connect(path)
    migrate(database, "test", ["CREATE TABLE halves (job INTEGER); CREATE INDEX i ON halves (job)"])
    numbers, stop = itertools.count(), threading.Event()
    returned, refused = set(), set()

    def count(job):
        return database.read(lambda tx: tx.execute("SELECT 1 FROM halves WHERE job = ?", (job,)))

    def write():
        job = next(numbers)

        def both_halves(tx):
            assert not count(job), "A committed job ran again."
            tx.execute("INSERT INTO halves VALUES (?) RETURNING job", (job,))
            if job % 5 == 0:
                refused.add(job)
                raise KeyError(job)
            tx.execute("INSERT INTO halves VALUES (?)", (job,))
            return job

        try:
            assert database.transact(both_halves) == job
        except KeyError as error:
            assert error.args == (job,)
        else:
            returned.add(job)
            assert len(count(job)) == 2

    def keep_writing():
        while not stop.is_set():
            write()

    other_program = apsw.Connection(str(path))
    with ThreadPoolExecutor(8) as threads:
        others = [threads.submit(keep_writing) for _ in range(other_threads)]
        try:
            for _ in range(rounds):
                assert interrupted(keep_writing, random.uniform(1e-6, 2e-3), exception)
                assert database.enclosing_transaction() is None
                if not others:  # This fails if the file was left locked.
                    other_program.execute("BEGIN IMMEDIATE; ROLLBACK")
        finally:
            stop.set()
        for other in others:
            other.result()
    write()
    stored = Counter(job for (job,) in other_program.execute("SELECT job FROM halves"))
    assert set(stored.values()) == {2}
    assert returned <= stored.keys() and refused.isdisjoint(stored)


@pytest.mark.parametrize("other_threads", [0, 1, 4])
@pytest.mark.parametrize("exception", [TimeoutError, KeyboardInterrupt])
def test_a_signal_at_any_moment_concerns_its_own_thread_alone(tmp_path, exception, other_threads):
    in_a_process(write_under_signals, tmp_path / "a.db", exception, other_threads)


def wait_under_signals(path):
    database, other_program = connect(path), apsw.Connection(str(path))
    other_program.execute("BEGIN IMMEDIATE")
    for exception in (TimeoutError, KeyboardInterrupt):
        assert interrupted(lambda: database.transact(id), 0.01, exception)
    with ThreadPoolExecutor(1) as threads:
        other = threads.submit(database.transact, lambda tx: "stored")
        assert interrupted(lambda: database.transact(id), 0.01, TimeoutError)
        other_program.execute("ROLLBACK")
        assert other.result() == database.transact(lambda tx: "stored")


def test_a_signal_ends_a_wait_for_another_programs_lock(tmp_path):
    in_a_process(wait_under_signals, tmp_path / "a.db")
