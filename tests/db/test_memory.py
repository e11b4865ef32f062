import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from sendonce import InvalidInputError, StoreError
from sendonce.db import migrate
from sendonce.db.sqlite.memory import MemoryDatabase


@pytest.fixture
def database():
    database = MemoryDatabase()
    migrate(database, "test", [lambda tx: tx.execute("CREATE TABLE t (n)")])
    return database


def insert(tx):
    return tx.submit("INSERT INTO t VALUES (1) RETURNING n")()


def count(database):
    return database.read(lambda tx: tx.execute("SELECT count(*) FROM t"))[0][0]


def test_threads_and_tasks_take_turns_and_closing_keeps_the_data(database):
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(database.transact, [insert] * 50)) == [[(1,)]] * 50
    asyncio.run(database.transact_async(insert))
    database.close()
    assert (count(database), database.shrink(), database.free_bytes()) == (51, False, math.inf)


def test_the_revision_and_the_callbacks_follow_what_was_stored(database):
    revision, called = database.revision(), []

    def run(tx, then):
        assert database.enclosing_transaction() is tx
        tx.on_commit(lambda: called.append(count(database)))
        insert(tx)
        then(tx)

    with pytest.raises(InvalidInputError, match="using=tx"):
        database.transact(lambda tx: run(tx, lambda tx: database.transact(insert)))
    with pytest.raises(StoreError, match="from inside"):
        database.transact(lambda tx: run(tx, lambda tx: tx.execute("ROLLBACK; BEGIN")))
    database.transact(lambda tx: tx.execute("DELETE FROM t"))
    assert (database.revision(), called, database.enclosing_transaction()) == (revision, [], None)
    database.transact(lambda tx: run(tx, id))
    assert (database.revision() != revision, called) == (True, [1])
