import pytest

from sendonce.stores import MemoryStore, open_store
from sendonce.testing.contract import StoreContract


class TestMemoryStore(StoreContract):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestSqliteStore(StoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        store = open_store(tmp_path / "outbox.db")
        yield store
        store.close()
