"""Under gevent, a slow request must not stop the process's other greenlets."""

import threading

import pytest

from sendonce import Http, Outbox, Policy
from tests.outbox.programs import run_in_process

PATCH = "from gevent import monkey; monkey.patch_all()"


def send_to_a_greenlet(location, how):
    """The server is a greenlet too, so it can answer only if the process keeps running."""
    import urllib.request

    import gevent
    from gevent.pywsgi import WSGIServer

    sizes, heard = [], []

    def app(environ, start_response):
        sizes.append(len(environ["wsgi.input"].read()))
        start_response("200 OK", [("content-type", "application/json")])
        return [b"{}"]

    def function(attempt):
        urllib.request.urlopen(url, attempt.body, timeout=10).close()
        return "sent"

    server = WSGIServer(("127.0.0.1", 0), app, log=None)
    server.start()
    url = f"http://127.0.0.1:{server.server_port}"
    send = Http(url, headers=lambda attempt: {"a": "b"}) if how == "http" else function
    with Outbox(location, send, Policy(attempt_timeout=10)) as outbox:
        outbox.subscribe(lambda item: heard.append(item.status))
        outbox.add_file("POST /files", bytes(3_000_000))
        assert outbox.flush().sent == 1

        def add_and_wait(lane):
            for _ in range(5):
                assert outbox.wait(outbox.add("POST /notes", 1, lane=lane).key, 20).status == "sent"

        with outbox.running():
            gevent.joinall([gevent.spawn(add_and_wait, str(n)) for n in range(8)], raise_error=True)
        threads = [threading.Thread(target=outbox.flush) for _ in range(3)]
        outbox.add_many("POST /notes", [1] * 20)
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sizes == [3_000_000] + [1] * 60
    assert heard.count("sent") == 61


@pytest.mark.parametrize("how", ["http", "function"])
def test_other_greenlets_run_while_requests_are_in_flight(path_or_url, how):
    run_in_process(send_to_a_greenlet, path_or_url, how, first=PATCH)
