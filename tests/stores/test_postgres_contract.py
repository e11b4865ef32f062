import pytest

from sendonce import Outbox
from sendonce.rules.lanes import Place
from sendonce.stores import open_store
from sendonce.testing.contract import StoreContract


class TestPostgresStore(StoreContract):
    @pytest.fixture
    def store(self, postgres_url):
        store = open_store(postgres_url)
        yield store
        store.close()


@pytest.mark.parametrize("is_analyzed", [False, True])
def test_no_call_reads_through_the_backlog(postgres_url, is_analyzed):
    def rows_read_by(work):
        """Inside one transaction, whose counters nobody else moves."""
        counted = (
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = ?"
        )

        def count(view):
            tx = outbox.store.database.enclosing_transaction()
            [(before,)] = tx.execute(counted, ("sendonce_items",))
            work(view)
            return tx.execute(counted, ("sendonce_items",))[0][0] - before

        return outbox.store.update(count)

    def look_everywhere(view):
        view.scan("key", [("absent", "")], 1)
        view.scan("key", [("absent", ""), ("missing", "")], 1)
        view.scan("state", [("sending",)], 256)
        view.scan("lane", [("", "one", Place.ASIDE)], 256)
        view.scan("lane", [("", "one"), ("", "two")], 1, (Place.DONE,), Place.BEHIND)
        view.scan("ready", [("",)], 1, ("",))
        view.put([(item, item) for item in view.get([4000, 5000])])

    with Outbox(postgres_url) as outbox:
        outbox.add_many("note", range(5000), lane="one")
        if is_analyzed:
            outbox.store.database.transact(lambda tx: tx.execute("ANALYZE"))
        assert 0 < rows_read_by(look_everywhere) < 20
