import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from sendonce import Destination, Outbox, Policy
from sendonce.stores import open_store
from tests.outbox.helpers import Script, emptied


@pytest.fixture
def path(tmp_path):
    return tmp_path / "outbox.db"


@pytest.fixture(scope="session")
def postgres_store(postgres):
    """Emptying it for each test is ten times quicker than making another."""
    with closing(open_store(postgres.new_schema())) as store:
        yield store


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, path):
    if request.param == "postgresql":
        yield emptied(request.getfixturevalue("postgres_store"))
    else:
        with closing(open_store(path)) as store:
            yield store


@pytest.fixture
def send():
    return Script()


@pytest.fixture
def make_outbox(store, send, clock):
    """Each call is another program's outbox on the same store. Its server never forgets a key."""

    def make_outbox(send=send, clock=clock, **policy):
        destination = send and Destination(send, key_lifetime=math.inf)
        return Outbox(store, destination, Policy(**policy), clock=clock)

    return make_outbox


@pytest.fixture
def outbox(make_outbox):
    return make_outbox()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as executor:
        yield executor
