"""The container is a real PID namespace. systemd is a stand-in, and so is /proc/self/cgroup."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from sendonce.relay import lifetime
from tests.support.servers import dead_url

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="is about Linux")

USER = "/user.slice/user-1000.slice/user@1000.service"
DEFAULTS = "KillMode=control-group RemainAfterExit=no ExitType=main"
UNSHARE = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]


@pytest.fixture
def ends_with(tmp_path, monkeypatch):
    script = '#!/bin/sh\ntest -n "$SETTINGS" && echo "$1" > "$0.manager" && echo $SETTINGS\n'
    (tmp_path / "systemctl").write_text(script)
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    def find(cgroup, settings=DEFAULTS):
        (tmp_path / "cgroup").write_text(f"{cgroup}\n")
        monkeypatch.setenv("SETTINGS", settings)
        return lifetime.ends_with(tmp_path)

    return find


@pytest.mark.parametrize(
    ("cgroup", "manager"),
    [
        ("0::/system.slice/job.service", "--system"),
        ("0::/system.slice/job.service/worker", "--system"),
        ("2:cpu:/\n1:name=systemd:/system.slice/job.service\n0::/", "--system"),
        (f"0::{USER}/app.slice/job.service", "--user"),
    ],
)
def test_a_service_takes_the_relay_with_it(ends_with, tmp_path, cgroup, manager):
    assert ends_with(cgroup) == "the systemd service job.service"
    assert (tmp_path / "systemctl.manager").read_text().strip() == manager


@pytest.mark.parametrize(
    "cgroup",
    [
        "0::/",
        "0::/user.slice/user-1000.slice/session-3.scope",
        f"0::{USER}/app.slice/vte-spawn-1.scope",
        "4:memory:/system.slice/ssh.service\n0::/user.slice/session-3.scope",
    ],
)
def test_a_login_or_a_terminal_does_not(ends_with, cgroup):
    assert ends_with(cgroup) is None


def test_the_services_own_settings_decide(ends_with):
    job = "0::/system.slice/job.service"
    assert ends_with(job, "KillMode=mixed")
    for setting in ("KillMode=process", "RemainAfterExit=yes", "ExitType=cgroup"):
        assert ends_with(job, setting) is None
    assert "if that has the default" in ends_with(job, "")


@pytest.fixture
def in_container(sendonce):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("This system lets no user make a PID namespace.")

    def run(*command):
        env = os.environ | sendonce.env
        return subprocess.run([*UNSHARE, *command], env=env, capture_output=True, check=True)

    return run


def test_a_containers_first_process_stays_for_the_first_try(in_container, server):
    done = in_container(sys.executable, "-m", "sendonce.cli", "send", server.url, "-d1")
    assert [request.key for request in server.requests] == [json.loads(done.stdout)["key"]]
    assert done.stderr == b""


def test_each_send_of_a_containers_script_says_that_the_relay_ends(in_container, sendonce):
    with dead_url() as url:
        send = f'"$0" -m sendonce.cli send {url} -d1'
        done = in_container("sh", "-c", f"{send}; {send}; true", sys.executable)
    warnings = [json.loads(line) for line in done.stderr.splitlines()]
    assert [warning["code"] for warning in warnings] == ["relay_ends"] * 2
    assert "ends with its container" in warnings[0]["message"]
    assert sendonce.relay.leader() is None and sendonce.relay.outbox.counts()["waiting"] == 2
