"""The service as a process: clients that stop reading, and stopping under each server."""

import http.client
import socket
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

from sendonce.dm.service.http.watcher import MAX_STREAMS_PER_ACCOUNT
from sendonce.dm.service.records import feed
from tests.server.wire import GranianProcess
from tests.support.dm import Service, running_as_process


def open_and_never_read(dm, caller, stack):
    connection = stack.enter_context(closing(http.client.HTTPConnection(urlsplit(dm.url).netloc)))
    connection.sock = socket.socket()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)  # Keeps buffers small.
    connection.sock.connect((connection.host, connection.port))
    connection.request(
        "GET", "/api/v1/events?after=0", headers={"authorization": f"Bearer {caller.token}"}
    )
    return stack.enter_context(connection.getresponse()).status


def test_stalled_streams_are_bounded_and_do_not_hold_up_a_stop(tmp_path, capfd):
    with running_as_process(tmp_path / "dm.sqlite3") as dm, ExitStack() as stack:
        ada, bob = dm.person("ada"), dm.person("bob")
        for _ in range(20):
            bob.send(ada, "x" * 100_000)
        page, has_more = dm.database.read(lambda tx: feed.after(tx, ada.id, 0))
        assert (len(page), has_more) == (1, True)

        statuses = [open_and_never_read(dm, ada, stack) for _ in range(100)]
        assert statuses == [200] * MAX_STREAMS_PER_ACCOUNT + [429] * (100 - MAX_STREAMS_PER_ACCOUNT)
        assert open_and_never_read(dm, bob, stack) == 200
        dm.process.process.terminate()
        dm.process.process.wait(60)
    assert capfd.readouterr().err == ""  # Had it run out of patience, it would have said so.


def test_it_runs_under_granian_and_ends_its_streams_to_stop(tmp_path):
    location, factory = tmp_path / "dm.sqlite3", "sendonce.dm.service.server:app_from_environment"
    with (
        Service(location) as dm,
        GranianProcess(factory, env={"DM_DATABASE": str(location)}) as server,
    ):
        dm.url = server.url
        ada, bob = dm.person("ada"), dm.person("bob")
        with ada.events() as events:
            next(events)
            bob.send(ada, "Hi")
            assert next(events)[2]["message_content"] == "Hi"
            server.process.terminate()
            assert list(events) == []
        assert server.process.wait(60) == 0
