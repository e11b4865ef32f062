from urllib.parse import parse_qs

import stripe

from sendonce.server import Receiver, no_accounts
from sendonce.testing import FaultyLink
from tests.support.ledger_app import entries, open_ledger
from tests.support.servers import serving


def test_stripes_client_retries_lost_answers_for_one_effect(tmp_path, monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setattr(stripe.HTTPClient, "INITIAL_DELAY", 0.01)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def create_customer(tx, request):
        [name] = parse_qs(request.body.decode())["name"]
        tx.execute("INSERT INTO entries (lane, n) VALUES (?, 1)", (name,))
        return {"object": "customer", "id": "cus_1", "name": name}

    database = open_ledger(tmp_path / "server.db")
    receiver = Receiver(database, {"POST /v1/customers": create_customer}, owner=no_accounts)
    with serving(receiver) as url, FaultyLink(url) as link:
        link.lose_next_answers = 2
        bases = dict.fromkeys(("api", "connect", "files", "meter_events"), link.url)
        client = stripe.StripeClient("sk_test_local", base_addresses=bases, max_network_retries=3)
        customer = client.v1.customers.create({"name": "Ann"})
    assert (customer.id, link.lose_next_answers) == ("cus_1", 0)
    assert customer.last_response.headers["idempotent-replayed"] == "true"
    assert entries(database) == {"Ann": [1]}
