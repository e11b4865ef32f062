from concurrent.futures import ThreadPoolExecutor

import pytest

from sendonce import MemoryStore, Outbox, Policy
from sendonce.stores import open_store
from tests.outbox.helpers import Script


@pytest.fixture
def path(tmp_path):
    return tmp_path / "outbox.db"


@pytest.fixture(params=["memory", "sqlite"])
def store(request, path):
    store = MemoryStore() if request.param == "memory" else open_store(path)
    yield store
    store.close()


@pytest.fixture
def send():
    return Script()


@pytest.fixture
def make_outbox(store, send, clock):
    """Each call is another program's outbox on the same store."""

    def make_outbox(send=send, clock=clock, **policy):
        return Outbox(store, send, Policy(**policy), clock=clock)

    return make_outbox


@pytest.fixture
def outbox(make_outbox):
    return make_outbox()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as executor:
        yield executor
