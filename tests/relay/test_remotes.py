import os
import stat

import pytest

from sendonce.relay.remotes import Remote
from sendonce.server import Receiver, Response
from tests.support.servers import serving


def test_headers_go_only_to_urls_under_the_longest_prefix(sendonce, server):
    sendonce("remote", "add", f"{server.url.upper()}/v1/", "-H", "X-Token: outer")
    sendonce("remote", "add", f"{server.url}/v1/admin", "-H", "X-Token: inner")
    expected = {
        "/v1": "outer",
        "/v1?a=1": "outer",
        "/v1/administer": "outer",
        "/v1/admin/x": "inner",
        "/v10": None,
        "/": None,
    }
    for path in expected:
        sendonce.without_relay("send", server.url + path, "--data", "{}")
    sendonce.deliver()
    assert {request.path: request.headers["x-token"] for request in server.requests} == expected


def test_the_default_port_is_the_same_remote_and_another_host_is_not(sendonce):
    assert sendonce("remote", "add", "https://API.test:443/").ok["url"] == "https://api.test"
    assert sendonce.relay.remotes.covering("https://api.test/x")
    for url in ("https://api.test.other.test/x", "https://api.test:8443/x", "http://api.test/x"):
        assert sendonce.relay.remotes.covering(url) is None


def test_remotes_are_private_and_their_values_never_printed(sendonce, tmp_path):
    (tmp_path / "headers").write_bytes(b"\xef\xbb\xbfAuthorization: secret\r\n\r\nX-Till:3")
    url = "https://api.test"
    sendonce("remote", "add", url, "--sendonce-server")
    added = sendonce("remote", "add", url, "-H", f"@{tmp_path / 'headers'}").ok
    assert added == {"url": url, "headers": ["authorization", "x-till"], "sendonce_server": True}
    assert sendonce("remote", "list").ok == [added]
    assert sendonce.relay.remotes.all()[0].headers == {"authorization": "secret", "x-till": "3"}
    modes = [
        stat.S_IMODE(os.stat(p).st_mode) for p in (sendonce.home, sendonce.home / "remotes.json")
    ]
    assert modes == [0o700, 0o600]
    assert sendonce("remote", "remove", url).ok and sendonce("remote", "list").ok == []
    assert sendonce("remote", "remove", url).error(1)["code"] == "not_found"


@pytest.mark.parametrize(
    "header", ["Bearer secret", "A b: secret", "A: secret\nB: c", "A: secreté"]
)
def test_a_bad_header_is_refused_without_being_repeated(sendonce, header):
    refused = sendonce("remote", "add", "https://api.test", "-H", header)
    assert "Header 1" in refused.error(2)["message"] and "secret" not in refused.stderr


def test_a_damaged_remotes_file_pauses_items_and_names_itself(sendonce, server):
    key = sendonce.without_relay("send", server.url, "--data", "{}").ok["key"]
    (sendonce.home / "remotes.json").write_text("[{")
    sendonce.deliver()
    item = sendonce("show", key).ok
    assert "remotes.json" in item["offline_cause"] and not item["may_have_arrived"]
    assert not server.requests


@pytest.mark.parametrize("second_takes_batches", [True, False])
def test_two_remotes_of_one_origin_keep_their_headers_and_order_in_batches(
    sendonce, tmp_path, second_takes_batches
):
    arrived, paths = [], []

    def note(tx, request):
        arrived.append((request.path[1], request.owner, request.json()))
        return Response({}, 201)

    routes = {"POST /a/x": note, "POST /b/x": note}
    receiver = Receiver(tmp_path / "server.db", routes, owner=lambda r: r.headers["x-token"])

    async def app(scope, receive, send):
        paths.append(scope.get("path"))
        await receiver(scope, receive, send)

    outbox, expected = sendonce.relay.outbox, []
    with serving(app) as url:
        sendonce.relay.remotes.replace_all(
            [
                Remote(f"{url}/a", {"x-token": "a"}, sendonce_server=True),
                Remote(f"{url}/b", {"x-token": "b"}, sendonce_server=second_takes_batches),
            ]
        )
        for remote, count in [("a", 100), ("b", 3), ("a", 1), ("b", 20), ("a", 100)]:
            numbers = range(len(expected), len(expected) + count)
            outbox.add_many(f"POST {url}/{remote}/x", numbers, lane="one")
            expected += [(remote, remote, number) for number in numbers]
        sendonce.deliver()
    assert arrived == expected
    assert len(paths) < 60


def test_removing_a_remote_that_unsent_requests_use_asks_first(sendonce, server):
    wide, narrow = server.url, f"{server.url}/shop-b"
    sendonce("remote", "add", wide, "-H", "Authorization: a")
    sendonce("remote", "add", narrow, "-H", "Authorization: b")
    sendonce.without_relay("send", f"{narrow}/sales", "--data", "1")
    assert sendonce("remote", "remove", narrow).error(1)["code"] == "confirmation_required"
    assert sendonce("remote", "remove", wide).ok
    assert sendonce("remote", "remove", narrow, "--yes").ok
