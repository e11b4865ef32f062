"""An item that is added in a caller's transaction is sent if that commits, and never otherwise."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from sendonce import AsyncOutbox, Outbox, Outcome
from sendonce.errors import InvalidInputError, KeyInUseError
from tests.outbox.helpers import count_calls
from tests.support.servers import eventually

LARGE = "x" * 600_000


class UndoError(Exception):
    pass


@pytest.fixture
def sent():
    return []


@pytest.fixture
def outbox(postgres_url, sent):
    def send(attempt):
        sent.append(attempt.payload)
        return Outcome.sent()

    with Outbox(postgres_url, send) as outbox:
        yield outbox


@pytest.fixture
def caller(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        yield connection


def with_driver(url, driver):
    return url.replace("postgresql", f"postgresql+{driver}", 1)


@contextmanager
def opened(kind, url):
    if kind == "psycopg":
        with psycopg.connect(url, row_factory=psycopg.rows.dict_row) as connection:
            yield connection
        return
    engine = sqlalchemy.create_engine(with_driver(url, "psycopg"), poolclass=sqlalchemy.NullPool)
    with engine.begin() if kind == "connection" else Session(engine) as using:
        yield using
        using.commit()


@pytest.mark.parametrize("kind", ["sendonce", "psycopg", "connection", "session"])
def test_it_goes_with_the_commit_and_not_with_a_rollback(outbox, sent, postgres_url, kind):
    def add(using, word):
        outbox.add("note", word, lane="a", using=using)
        outbox.add("note", [word, LARGE], lane="a", key=f"key-of-{word}", using=using)
        outbox.add_many("note", [1, 2], lane="a", using=using)
        if word == "undone":
            raise UndoError

    for word in ("undone", "kept"):
        with suppress(UndoError):
            if kind == "sendonce":
                outbox.store.database.transact(lambda tx, word=word: add(tx, word))
                continue
            with opened(kind, postgres_url) as using:
                add(using, word)
    outbox.flush()
    assert sent == ["kept", ["kept", LARGE], 1, 2]


@pytest.mark.parametrize("driver", ["plain psycopg", "psycopg", "asyncpg"])
def test_an_async_outbox_joins_an_async_transaction(outbox, sent, postgres_url, driver):
    async def main():
        if driver == "plain psycopg":
            using = await psycopg.AsyncConnection.connect(postgres_url)
        else:
            url = with_driver(postgres_url, driver)
            using = AsyncSession(create_async_engine(url, poolclass=sqlalchemy.NullPool))
        with pytest.raises(InvalidInputError, match="AsyncOutbox"):
            outbox.add("note", 0, using=using)
        front = AsyncOutbox(outbox.store)
        await front.add("note", "undone", using=using)
        await using.rollback()
        await front.add("note", "kept", lane="a", key="given-key", using=using)
        await front.add_many("note", [LARGE], lane="a", using=using)
        await using.commit()
        await using.close()

    asyncio.run(main())
    outbox.flush()
    assert sent == ["kept", LARGE]


def test_it_joins_djangos_atomic_block(outbox, sent, postgres_url):
    script = """if True:
        import sys, pytest
        from django.conf import settings
        from django.db import connection, transaction
        from sendonce import InvalidInputError, Outbox
        from tests.server.apps import django_database

        settings.configure(DATABASES={"default": django_database(sys.argv[1])})
        outbox = Outbox(sys.argv[1])
        with pytest.raises(InvalidInputError, match="Start a transaction"):
            outbox.add("note", "outside", using=connection)
        for word in ("undone", "kept"):
            with transaction.atomic():
                outbox.add("note", word, using=connection)
                transaction.set_rollback(word == "undone")
    """
    subprocess.run([sys.executable, "-c", script, postgres_url], check=True)
    outbox.flush()
    assert sent == ["kept"]


def test_an_open_transaction_holds_up_no_sender_and_its_item_goes_later(outbox, sent, caller):
    outbox.add("note", "slow", lane="a", key="given-key", decide=lambda items: None, using=caller)
    with outbox.running():
        outbox.wait(outbox.add("note", "quick", lane="a").key, timeout=30)
        caller.commit()
        assert outbox.wait("given-key", timeout=30).status == "sent"
    assert sent == ["quick", "slow"]


def someone_waits(url):
    with psycopg.connect(url) as connection:
        sql = "SELECT 1 FROM pg_stat_activity WHERE wait_event IN ('advisory', 'transactionid')"
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize("second_is_joined", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"key": "given-key"}, {"decide": lambda items: items[0] if items else None}],
    ids=["key", "decide"],
)
def test_a_second_add_waits_to_see_the_first(
    outbox, caller, postgres_url, options, second_is_joined, monkeypatch
):
    first = outbox.add("note", 1, using=caller, **options)
    assert outbox.add("note", 1, using=caller, **options).key == first.key
    with ThreadPoolExecutor(1) as pool, psycopg.connect(postgres_url) as other:
        using = other if second_is_joined else None
        tries = count_calls(monkeypatch, outbox.store, "add")
        second = pool.submit(outbox.add, "note", 1, using=using, **options)
        # An add of the outbox's own holds no connection while it waits, and tries again.
        eventually(lambda: someone_waits(postgres_url) if second_is_joined else len(tries) > 1)
        assert outbox.flush().sent == 0
        caller.commit()
        assert second.result().key == first.key
    assert outbox.flush().sent == 1


def test_a_refused_add_leaves_the_transaction_usable(outbox, sent, caller):
    outbox.add("note", 1, key="given-key", using=caller)
    with pytest.raises(KeyInUseError):
        outbox.add("note", 2, key="given-key", using=caller)
    caller.commit()
    outbox.flush()
    assert sent == [1]


def test_a_handler_can_read_what_it_has_just_added(outbox):
    def add_and_look(tx):
        key = outbox.add("note", LARGE, using=tx).key
        return outbox.get(key).payload

    assert outbox.store.database.transact(add_and_look) == LARGE
    assert outbox.counts()["waiting"] == 1


def test_what_cannot_be_joined_is_refused(outbox, caller, postgres, postgres_url):
    with pytest.raises(InvalidInputError, match="got str"):
        outbox.add("note", 1, using="default")
    with psycopg.connect(postgres.url()) as other, pytest.raises(InvalidInputError, match="/test"):
        outbox.add("note", 1, using=other)
    with (
        psycopg.connect(postgres_url, autocommit=True) as unbegun,
        pytest.raises(InvalidInputError, match="Start a transaction"),
    ):
        outbox.add("note", 1, using=unbegun)
    caller.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    outbox.add("note", 1, using=caller)
    with pytest.raises(InvalidInputError, match="READ COMMITTED"):
        outbox.add("note", 1, key="given-key", using=caller)
