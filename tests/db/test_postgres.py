import asyncio
import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from sendonce import Outbox
from sendonce.db import CommitUnknownError, connect, migrate
from sendonce.db.base import Failure
from sendonce.db.postgres import transaction as postgres_transaction
from sendonce.errors import InvalidInputError, StoreError
from tests.db.proxy import Proxy
from tests.support.postgres import reset
from tests.support.servers import dead_url


@pytest.fixture
def database(postgres_url):
    with connect(postgres_url) as database:
        migrate(database, "test", ["CREATE TABLE t (id {serial}, n INTEGER UNIQUE)"])
        yield database


def insert(n):
    return lambda tx: tx.execute("INSERT INTO t (n) VALUES (?) RETURNING n", (n,))[0][0]


def stored(database):
    return [n for (n,) in database.read(lambda tx: tx.execute("SELECT n FROM t ORDER BY id"))]


def test_values_come_back_and_a_quoted_question_mark_is_text(database):
    values = (1, 2**40, 1.5, "é ' ? %s", b"\x00\xff")
    sql = "SELECT ?, ?, ?, ?::text, ?, '?%', $$?$$ AS \"?\" -- ?"
    assert database.read(lambda tx: tx.execute(sql, values)) == [(*values, "?%", "?")]
    many = database.read(lambda tx: tx.execute_many("SELECT ? + 1", [(n,) for n in range(5000)]))
    assert many == [(n + 1,) for n in range(5000)]


def test_each_of_several_functions_stands_or_falls_alone(database):
    told = []

    def half_done(tx):
        insert(2)(tx)
        tx.on_commit(lambda: told.append("undone"))
        raise KeyError

    def ignores_an_error(tx):
        insert(3)(tx)
        with suppress(psycopg.IntegrityError):
            insert(1)(tx)

    results = database.transact_each(
        [
            insert(1),
            lambda tx: tx.execute("SELEC"),
            half_done,
            ignores_an_error,
            lambda tx: tx.execute("SELECT 1; COMMIT"),
            insert(4),
            lambda tx: tx.on_commit(lambda: told.append(stored(database))),
        ]
    )
    assert [isinstance(each, Failure) for each in results] == [0, 1, 1, 1, 1, 0, 0]
    assert told == [[1, 4]]
    with pytest.raises(RuntimeError, match="savepoint"):
        database.transact(ignores_an_error)


def test_a_commit_refused_for_one_function_spares_the_others(database):
    sql = "CREATE TABLE later (n INTEGER REFERENCES t (n) DEFERRABLE INITIALLY DEFERRED)"
    database.transact(lambda tx: tx.execute(sql))
    jobs = [insert(1), lambda tx: tx.execute("INSERT INTO later VALUES (9)"), insert(2)]
    assert [isinstance(each, Failure) for each in database.transact_each(jobs)] == [0, 1, 0]
    assert stored(database) == [1, 2]


@pytest.mark.parametrize("in_one_function", [False, True])
def test_locks_taken_in_opposite_orders_all_succeed(database, in_one_function):
    both_hold_one, met = threading.Barrier(2), set()

    def run(first, second):
        def take_first(tx):
            tx.execute("SET LOCAL deadlock_timeout = '20ms'")
            tx.lock(str(first))
            if first not in met:
                met.add(first)
                both_hold_one.wait()

        def take_second(tx):
            return tx.lock(str(second)) and insert(first)(tx)

        jobs = [lambda tx: take_first(tx) or take_second(tx)]
        return database.transact_each(jobs if in_one_function else [take_first, take_second])[-1]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, (1, 2), (2, 1))) == [1, 2]
    assert sorted(stored(database)) == [1, 2]


def test_async_transactions_run_side_by_side_and_a_lock_can_time_out(database):
    both_asked = threading.Barrier(2)

    def ask(tx):
        return tx.lock("one", wait=0.05), both_asked.wait(30)

    async def main():
        return await asyncio.gather(database.transact_async(ask), database.transact_async(ask))

    assert sorted(got for got, _ in asyncio.run(main())) == [False, True]


def test_a_read_sees_one_snapshot_and_cannot_write(database):
    def look_twice(tx):
        before = stored(database)
        database.transact(insert(1))
        return before, stored(database)

    assert database.read(look_twice) == ([], [])
    with pytest.raises(StoreError, match="read-only"):
        database.read(insert(2))


def test_the_revision_moves_when_an_older_transaction_commits(database, postgres_url):
    with psycopg.connect(postgres_url) as older:
        older.execute("INSERT INTO t (n) VALUES (1)")
        database.transact(insert(2))
        before = database.revision()
    assert database.revision() != before


def test_a_frozen_process_loses_its_locks(database, postgres_url, monkeypatch):
    def freeze(tx):
        tx.lock("one")
        monkeypatch.undo()
        with ThreadPoolExecutor(1) as other:
            assert other.submit(database.transact, lambda tx: tx.lock("one")).result()
        insert(1)(tx)

    monkeypatch.setattr(postgres_transaction, "FROZEN_AFTER_SECONDS", 0.5)
    with pytest.raises(StoreError):
        database.transact(freeze)
    assert stored(database) == []


def test_commits_are_synced_whatever_the_servers_default(postgres_url):
    with connect(f"{postgres_url}?options=-csynchronous_commit%3Doff") as database:
        assert database.transact(lambda tx: tx.execute("SHOW synchronous_commit")) == [("on",)]


def test_it_goes_on_after_a_restart(database, postgres):
    database.transact(insert(1))
    postgres.restart()
    assert (database.transact(insert(2)), stored(database)) == (2, [1, 2])


def test_a_connection_that_was_reset_while_idle_is_replaced(database):
    reset(database.transact(lambda tx: tx.connection.driver))
    assert database.transact(insert(1)) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_both_sides_of_a_fork_work(database):
    backend = database.transact(lambda tx: tx.execute("SELECT pg_backend_pid()"))
    if (child := os.fork()) == 0:
        try:
            database.transact(insert(1))
            database.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert database.transact(lambda tx: tx.execute("SELECT pg_backend_pid()")) == backend
    assert stored(database) == [1]


def test_a_commit_whose_answer_is_lost_is_reported_truly(database, postgres, postgres_url):
    with Proxy(postgres_url) as proxy, connect(proxy.url) as linked:
        proxy.faults.append((True, object))
        assert linked.transact(insert(1)) == 1
        proxy.faults.append((False, object))
        with pytest.raises(StoreError) as raised:
            linked.transact(insert(2))
        assert not isinstance(raised.value, CommitUnknownError)
        proxy.faults.append((True, lambda: postgres.restart(crash=True)))
        with pytest.raises(CommitUnknownError):
            linked.transact(insert(3))
    assert stored(database) == [1, 3]


def test_an_add_whose_commit_meets_a_crash_is_stored_once(postgres, postgres_url):
    with Proxy(postgres_url) as proxy, Outbox(proxy.url) as outbox:
        proxy.faults.append((True, lambda: postgres.restart(crash=True)))
        item = outbox.add("note", 1)
        assert [each.key for each in outbox.items()] == [item.key]


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("postgresql://sendonce:hunter2@LIVE/postgres", "password authentication failed"),
        ("postgres://sendonce@LIVE/postgres?password=hunter2", "password authentication failed"),
        ("postgresql+psycopg://ann:hunter2@DEAD/shop", r"ann@127.0.0.1:\d+/shop: .*refused"),
        ("postgresql://ann:x@hunter2@DEAD/shop", "%40"),
        ("postgresql://ann:hunter2/x@DEAD/shop", "%2F"),
        ("postgresql://ann:hunter2%zz@DEAD/shop", "%25"),
        ("postgresql://ann:hunter2@DEAD/shop?nonsense=1", "options"),
        ("mysql://ann:hunter2@DEAD/shop", "postgresql://"),
        ("host=127.0.0.1 password=hunter2", "postgresql://"),
    ],
)
def test_a_wrong_url_says_what_to_fix_and_hides_the_password(postgres, url, says):
    with dead_url() as dead, pytest.raises((InvalidInputError, StoreError), match=says) as raised:
        Outbox(url.replace("LIVE", f"127.0.0.1:{postgres.port}").replace("DEAD", dead[7:]))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    for name in [name for name in sys.modules if name.startswith("sendonce.db.postgres")]:
        monkeypatch.delitem(sys.modules, name)
    advice = r"pip install '\.\[postgres\]'"
    with dead_url() as dead, pytest.raises(InvalidInputError, match=advice):
        Outbox(dead.replace("http", "postgresql") + "/shop")


def test_another_schema_is_not_read_through_this_ones_transaction(database, postgres_url):
    database.transact(lambda tx: tx.execute("CREATE SCHEMA other"))
    joint = "&" if "?" in postgres_url else "?"
    other_url = f"{postgres_url}{joint}options=-csearch_path%3Dother"
    with Outbox(database) as ours, Outbox(other_url) as other:
        ours.add("POST /sales", {})
        assert database.transact(lambda tx: other.counts()["waiting"]) == 0


def test_many_can_migrate_at_once(postgres_url):
    def start(_):
        with Outbox(postgres_url) as outbox:
            outbox.add("note", 1)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(start, range(6)))
    with Outbox(postgres_url) as outbox:
        assert outbox.counts()["waiting"] == 6


def test_a_fork_that_exits_cleanly_leaves_busy_connections_alone(postgres_url):
    code = """if True:
        import os, sys, threading
        from sendonce.db import connect
        database, stop, backends = connect(sys.argv[1]), threading.Event(), set()
        def work():
            while not stop.is_set():
                backends.update(database.transact(lambda tx: tx.execute("SELECT pg_backend_pid()")))
                assert database.read(lambda tx: tx.execute("SELECT ?", (1,))) == [(1,)]
        thread = threading.Thread(target=work)
        thread.start()
        for _ in range(10):
            if os.fork() == 0:
                sys.exit(database.read(lambda tx: tx.execute("SELECT 0"))[0][0])
            assert os.wait()[1] == 0
        stop.set()
        thread.join()
        assert len(backends) == 1
    """
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code, postgres_url]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stderr) == (0, "")
