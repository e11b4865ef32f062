import pytest

from sendonce.stores import MemoryStore, SqlStore
from sendonce.testing.contract import StoreContract


class TestMemoryStore(StoreContract):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestSqliteStore(StoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        store = SqlStore(tmp_path / "outbox.db")
        yield store
        store.close()
