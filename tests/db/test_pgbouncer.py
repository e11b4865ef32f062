import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy

from sendonce import Outbox
from sendonce.db import connect, migrate
from sendonce.db.joined import join
from sendonce.db.joined_psycopg import join_driver

PREPARED = "SELECT count(*) FROM pg_prepared_statements"


def work(url, process):
    with connect(url) as database, ThreadPoolExecutor(3) as threads:
        migrate(database, "test", ["CREATE TABLE t (n INTEGER); CREATE INDEX ON t (n)"])
        outbox = Outbox(database)

        def write(n):
            database.transact(lambda tx: tx.submit("INSERT INTO t VALUES (?)", (n,)))
            database.transact(lambda tx: tx.execute_many("SELECT ?", [(1,), (2,)]))
            assert database.read(lambda tx: tx.execute("SELECT n FROM t WHERE n = ?", (n,)))
            outbox.add("note", n)

        list(threads.map(write, range(process * 40, process * 40 + 40)))


def test_two_processes_share_the_poolers_servers_and_leave_nothing_in_them(pgbouncer_url):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        list(processes.map(work, [pgbouncer_url] * 2, range(2)))
    with Outbox(pgbouncer_url, lambda attempt: "sent") as outbox:
        assert outbox.flush().sent == 80
    with psycopg.connect(pgbouncer_url, autocommit=True, prepare_threshold=None) as connection:
        assert connection.execute("SELECT count(*) FROM t").fetchall() == [(80,)]
        for _ in range(4):
            left = f"SELECT ({PREPARED}), current_setting('idle_in_transaction_session_timeout')"
            assert connection.execute(left).fetchall() == [(0, "0")]


def test_idle_connections_keep_no_server_to_themselves(pgbouncer_url):
    databases = [connect(pgbouncer_url) for _ in range(8)]
    for database in databases * 3:
        assert database.transact(lambda tx: tx.execute("SELECT 1; SELECT 2")) == [(2,)]
        assert database.read(lambda tx: tx.execute("SELECT ?", (1,))) == [(1,)]
    for database in databases:
        database.close()


@pytest.mark.parametrize("through", ["psycopg", "middleware", "sqlalchemy"])
def test_our_statements_are_never_prepared_in_a_callers_connection(postgres_url, through):
    engine = sqlalchemy.create_engine(postgres_url.replace("://", "+psycopg://"))
    with engine.connect() as connection:
        driver = connection.connection.driver_connection
        tx = join(connection if through == "sqlalchemy" else driver)
        if through == "middleware":
            tx = join_driver(driver, tx)
        for n in range(10):
            assert tx.submit("SELECT ? + 1, '%'", (n,))() == [(n + 1, "%")]
        assert (tx.execute(PREPARED), driver.prepare_threshold) == ([(0,)], 5)
    engine.dispose()
