"""`Http.any_url`. Nothing is sent to any address but that of our own server."""

import socket

import pytest

from sendonce import Http, InvalidInputError, MemoryStore, Outbox
from sendonce.transports import routing, socket_client
from tests.http.helpers import send_one
from tests.outbox.helpers import raw_server
from tests.outbox.programs import run_in_process


@pytest.mark.parametrize(
    ("host", "address"),
    [
        *[
            (host, "127.0.0.1")
            for host in ["127.0.0.1", "127.1", "0x7f.1", "0177.0.0.1", "2130706433", "127.0.0.1."]
        ],
        ("%31%32%37.0.0.1", "127.0.0.1"),
        ("\uff11\uff12\uff17\u30020.0.1", "127.0.0.1"),
        ("0", "0.0.0.0"),
        ("[::1]:8000", "::1"),
        ("[::ffff:10.0.0.1]", "::ffff:a00:1"),
    ],
)
def test_a_forbidden_address_fails_the_check_by_name(host, address):
    with pytest.raises(InvalidInputError, match=f"is at {address}, which is not a public"):
        Http.any_url().check(f"PUT https://{host}/hook")


@pytest.mark.parametrize("kind", ["/hook", "http://a:99999/", "http://a:0/", "http://u:p@a/"])
def test_a_kind_must_be_a_whole_url(kind):
    with pytest.raises(InvalidInputError):
        Http.any_url().check(kind)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"headers": {"Authorization": "secret"}}, "function"),
        ({"proxy": "http://127.0.0.1:1"}, "allow_private"),
        ({"key_header": "a b"}, "key_header"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(InvalidInputError, match=words):
        Http.any_url(**options)


def test_our_own_server_is_refused_by_address_by_name_and_as_a_proxy(
    make, server, tmp_path, clock, monkeypatch
):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, server.url)
    outbox = make(Http.any_url())
    with pytest.raises(InvalidInputError, match=r"127\.0\.0\.1"):
        outbox.add(server.url, 1)
    with Outbox(tmp_path / "outbox.db", clock=clock) as only_queues:
        only_queues.add(server.url, 1)
    send_one(outbox, server.url.replace("127.0.0.1", "localhost"))
    items = list(outbox.items())
    assert [(each.reason, "not a public" in each.last_error) for each in items] == [
        ("refused", True)
    ] * 2
    assert server.seen == []


def test_the_address_that_was_judged_is_the_one_connected_to(make, server, monkeypatch):
    """The name is looked up once, so that a second answer cannot lead elsewhere."""
    look_up, asked = socket.getaddrinfo, []

    def our_server(host, *arguments, **options):
        asked.append(host)
        return look_up("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", our_server)
    monkeypatch.setattr(socket_client, "is_public", "127.0.0.1".__eq__)
    host = f"hook.test:{server.server_address[1]}"
    assert send_one(make(Http.any_url()), f"http://{host}/a?b=\xe9").status == "sent"
    assert asked == ["hook.test", "127.0.0.1"]
    assert (server.seen[0].headers["host"], server.seen[0].path) == (host, "/a?b=%C3%A9")


def test_each_server_gets_its_own_headers_and_old_routes_are_dropped(make, server, monkeypatch):
    monkeypatch.setattr(routing, "MAX_ROUTES", 1)
    send = Http.any_url(headers=lambda a: {"For": a.kind}, allow_private=True, key_header="Id")
    outbox = make(send)
    with raw_server() as other:
        for each in (server, other, server):
            key = send_one(outbox, each.url + "/hook").key
            headers = each.seen[-1].headers
            assert (headers["for"], headers["id"]) == (each.url + "/hook", key)
    assert len(send._transports) == 1


def test_idle_connections_are_bounded(make, server, monkeypatch):
    look_up, requests = socket.getaddrinfo, []
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **o: look_up("127.0.0.1", *a, **o))
    monkeypatch.setattr(socket_client, "is_public", "127.0.0.1".__eq__)
    monkeypatch.setattr(socket_client, "MAX_KEPT", 2)
    server.default, answer = lambda r: requests.append(r.client_address) or answer, server.default
    outbox = make(Http.any_url())
    for name in "abcca":
        send_one(outbox, f"http://{name}.test:{server.server_address[1]}")
    assert (len(set(requests)), requests[2]) == (4, requests[3])


def send_to_a_greenlet():
    from gevent.pywsgi import WSGIServer

    def app(environ, start_response):
        environ["wsgi.input"].read()
        start_response("201 Created", [])
        return [b"{}"]

    server = WSGIServer(("127.0.0.1", 0), app, log=None)
    server.start()
    socket_client.is_public = "127.0.0.1".__eq__
    outbox = Outbox(MemoryStore(), Http.any_url())
    outbox.add_many(f"http://localhost:{server.server_port}", range(40), lane=lambda n: str(n % 4))
    assert outbox.flush().sent == 40


def test_it_works_under_gevent():
    run_in_process(send_to_a_greenlet, first="from gevent import monkey; monkey.patch_all()")
