"""Real servers and plain requests, for the tests of the fronts."""

import http.client
import json
import socket
import uuid
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.servers import ServerProcess, eventually


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def code(self):
        return self.status, json.loads(self.body)["code"]

    @property
    def is_replay(self):
        return self.headers["idempotent-replayed"] == "true"


def new_name():
    return uuid.uuid4().hex


def start_request(url, body, headers, method="POST"):
    """Returns the connection. A header that is None is left out."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    headers = {"content-type": "application/json", **headers}
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    target = url.partition(parts.netloc)[2]
    connection.request(method, target, body, {k: v for k, v in headers.items() if v is not None})
    return connection


def reply_on(connection):
    try:
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


def request(url, body, headers, method="POST"):
    return reply_on(start_request(url, body, headers, method))


def gunicorn_process(app, *more, **options):
    flags = "--bind fd://{fd} --threads 8 --log-level warning --no-control-socket"
    return ServerProcess("-m", "gunicorn", *flags.split(), *more, app, **options)


class GranianProcess(ServerProcess):
    """An ASGI app's factory under Granian, which binds its own socket."""

    def __init__(self, factory, **options):
        super().__init__("-m", "granian", factory, **options)
        self._address = self._listener.getsockname()
        self._command += f"--interface asgi --factory --no-log --port {self._address[1]}".split()
        self._options["pass_fds"] = []

    def start(self):
        self._listener.close()
        super().start()
        wait_until_listening(self.process, self._address)


def wait_until_listening(process, address):
    def is_listening():
        assert process.poll() is None, "The server has stopped."
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    eventually(is_listening)
