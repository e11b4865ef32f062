import pytest

from sendonce.stores import SqlStore
from sendonce.testing.contract import StoreContract


class TestPostgresStore(StoreContract):
    @pytest.fixture
    def store(self, postgres_url):
        store = SqlStore(postgres_url)
        yield store
        store.close()
