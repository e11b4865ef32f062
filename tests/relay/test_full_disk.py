"""A relay that cannot write its store. A limit on its file size stands in for the full disk."""

import resource
import sys

import pytest

from tests.support.servers import dead_url, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Needs prlimit.")

UNLIMITED = resource.RLIM_INFINITY


def limit_file_size(pid, size):
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, UNLIMITED))


def last_error(sendonce):
    return sendonce("relay", "status").ok["last_error"] or ""


@pytest.mark.parametrize(("room", "cause"), [(1000, "no room"), (0, "disk that holds")])
def test_commands_name_the_disk_until_there_is_room_again(sendonce, room, cause):
    with dead_url() as url:
        sendonce("send", url, "--data", "1")
        eventually(lambda: "refused" in last_error(sendonce))
        pid = sendonce.relay.leader().pid
        limit_file_size(pid, room)
        eventually(lambda: cause in last_error(sendonce))
        for command in (["flush", "--timeout", 0.1], ["send", url, "--data", 2, "--wait", 0.1]):
            message = sendonce(*command).error(3)["message"]
            assert cause in message and "refused" not in message
        limit_file_size(pid, UNLIMITED)
        eventually(lambda: "refused" in last_error(sendonce))


def test_the_backlog_goes_once_there_is_room(sendonce, server):
    pid = sendonce("relay", "start").ok["pid"]
    limit_file_size(pid, 1000)
    sendonce("send", server.url, "--data", "1")
    eventually(lambda: "no room" in last_error(sendonce))
    limit_file_size(pid, UNLIMITED)
    assert sendonce("flush").ok["waiting"] == 0
    eventually(lambda: not last_error(sendonce))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "command",
    [("relay", "start"), ("relay", "run"), ("flush",), ("remote", "add", "http://a.test")],
)
def test_with_no_room_at_all_a_command_says_so_without_a_traceback(sendonce, server, command):
    sendonce.without_relay("send", server.url, "--data", "1")
    assert sendonce.relay.has_work()  # Keeps the store open, so that reading it needs no room.
    process = sendonce.popen(*command, preexec_fn=lambda: limit_file_size(0, 0))
    _, stderr = process.communicate()
    assert process.returncode in (1, 3)
    assert "no room" in stderr and "Traceback" not in stderr
    assert not list(sendonce.home.glob(".*.json.*"))
