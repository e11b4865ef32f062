from functools import partial

import pytest

from sendonce import Outbox
from sendonce.stores import open_store
from sendonce.testing.contract import StoreContract


class TestPostgresStore(StoreContract):
    @pytest.fixture
    def store(self, postgres):
        store = open_store(postgres.new_schema())
        yield store
        store.close()


ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace
"""


@pytest.mark.parametrize("is_analyzed", [False, True])
def test_no_call_reads_through_the_backlog(postgres_url, is_analyzed, monkeypatch):
    rows_read = []

    def counting(run):
        """Within one transaction, whose counters nobody else moves."""

        def count(fn, tx):
            [(before,)] = tx.execute(ROWS_READ)
            result = fn(tx)
            rows_read.append(tx.execute(ROWS_READ)[0][0] - before)
            return result

        return lambda fn: run(partial(count, fn))

    with Outbox(postgres_url, lambda attempt: attempt.payload) as outbox:
        database = outbox.store.database
        key = outbox.add("note", "refused", lane="one").key
        outbox.add_many("note", range(5000), lane="one")
        if is_analyzed:
            database.transact(lambda tx: tx.execute("ANALYZE"))
        monkeypatch.setattr(database, "read", counting(database.read))
        monkeypatch.setattr(database, "transact", counting(database.transact))
        outbox.add("note", "sent", lane="two", key="given-key")
        assert outbox.flush().sent == 1
        assert outbox.get("no-such-key") is None
        assert [item.key for item in outbox.items("stuck", lane="one")] == [key]
        assert list(outbox.items("sending")) == []
        assert outbox.retry(key) and outbox.discard(key)
        outbox.wake()
        assert 0 < max(rows_read) < 100
