import time
from http.client import HTTPConnection

import pytest

from sendonce import MemoryStore
from sendonce.testing import FaultyLink
from sendonce.testing.contract import StoreContract
from tests.outbox.helpers import raw_server


@pytest.fixture
def server():
    with raw_server() as server:
        yield server


def post(link, body=b""):
    connection = HTTPConnection(link.url.removeprefix("http://"), timeout=60)
    try:
        connection.request("POST", "/", body)
        return connection.getresponse().read()
    except ConnectionRefusedError:
        return "refused"
    except ConnectionError:
        return "broken"
    finally:
        connection.close()


def test_a_lost_request_never_arrives_and_a_lost_answer_follows_one_that_did(server):
    with FaultyLink(server.url, lose_requests=1) as link:
        assert (post(link), len(server.seen)) == ("broken", 0)
        link.lose_requests, link.lose_next_answers = 0, 1
        assert (post(link), len(server.seen)) == ("broken", 1)
        assert post(link) == b"{}"
        assert (link.requests, link.lost_requests, link.lost_answers) == (3, 1, 1)


def test_a_seed_gives_the_same_losses(server):
    def losses():
        with FaultyLink(server.url, lose_requests=0.3, lose_answers=0.3, seed=7) as link:
            return [post(link) for _ in range(20)]

    first = losses()
    assert set(first) == {"broken", b"{}"}
    assert losses() == first


def test_a_link_goes_down_and_comes_up_at_the_same_address(server):
    with FaultyLink(server.url) as link:
        link.go_down()
        assert post(link) == "refused"
        link.come_up()
        assert post(link) == b"{}"


def test_a_thin_and_distant_link_takes_at_least_its_time(server):
    with FaultyLink(server.url, round_trip=0.1, bits_per_second=800_000) as link:
        started = time.monotonic()
        assert post(link, bytes(10_000)) == b"{}"
        assert time.monotonic() - started >= 0.2
    assert server.seen[0].body == bytes(10_000)


class CommitsEachGroup(MemoryStore):
    def add_many(self, context, groups, using=None):
        for group in groups:
            super().add_many(context, [group])


class NeverRenews(MemoryStore):
    def maintain(self, context, sender, tokens, due_by=None):
        return super().maintain(context, sender, (), due_by)


class NeverDecides(MemoryStore):
    def add(self, context, additions, using=None):
        return super().add(context, [each._replace(decide=None) for each in additions])


@pytest.mark.parametrize(
    ("store", "promise"),
    [
        (CommitsEachGroup, StoreContract.test_add_many_stores_all_or_none),
        (NeverRenews, StoreContract.test_a_lease_lasts_until_its_sender_stops_renewing_it),
        (NeverDecides, StoreContract.test_only_one_of_many_writers_finds_the_queue_empty),
    ],
)
def test_the_contract_fails_a_faulty_store(store, promise):
    with pytest.raises(AssertionError):
        promise(StoreContract(), store())
