"""The service managers here are stand-ins, which only note how they were called."""

import os
import plistlib
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from sendonce.relay.install import install, uninstall
from sendonce.relay.relay import Relay, RelayError

# The agent is still loaded for two looks after `bootout`, and a loaded one cannot be bootstrapped.
LAUNCHD = """
state=gone; test -f "$HOME/state" && read state < "$HOME/state"
case "$1 $state" in
  "bootstrap gone") state=loaded ;;
  "bootstrap "*) echo "Bootstrap failed: 5: Input/output error" >&2; exit 5 ;;
  "bootout loaded") state=ending ;;
  "print ending") state=ended ;;
  "print ended") state=gone ;;
  "print gone" | "bootout gone") exit 113 ;;
esac
echo $state > "$HOME/state"
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    programs, log = tmp_path / "bin", tmp_path / "calls"
    programs.mkdir()
    for name in ("systemctl", "launchctl", "schtasks"):
        script = f'#!/bin/sh\necho "{name} $*" >> "{log}"\necho "$FAULT" >&2\ntest -z "$FAULT"\n'
        (programs / name).write_text(script + (LAUNCHD if name == "launchctl" else ""))
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return lambda: log.read_text().splitlines()


@pytest.fixture
def relay(tmp_path):
    return Relay(tmp_path / "my 100% $home & co")


def test_systemd_gets_a_unit_that_restarts_the_relay(relay, calls, tmp_path):
    done = install(relay, "linux")
    unit = tmp_path / ".config/systemd/user" / f"{done.name}.service"
    command = f'"{sys.executable}" "-P" "-m" "sendonce.relay" "{tmp_path}/my 100%% $$home & co"'
    wanted = {f"ExecStart={command}", "Restart=on-failure", "WantedBy=default.target"}
    assert wanted <= set(unit.read_text().splitlines())
    assert uninstall(relay, "linux") and not unit.exists() and not relay.is_installed()
    assert calls() == [
        "systemctl --user daemon-reload",
        f"systemctl --user enable --now {unit.name}",
        f"systemctl --user disable --now {unit.name}",
    ]


def test_launchd_gets_an_agent(relay, calls, tmp_path):
    done = install(relay, "darwin")
    file = tmp_path / "Library/LaunchAgents" / f"{done.name}.plist"
    assert plistlib.loads(file.read_bytes()) == {
        "Label": done.name,
        "ProgramArguments": relay.command(),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
    }
    assert calls()[-1] == f"launchctl bootstrap gui/{os.getuid()} {file}"
    assert uninstall(relay, "darwin") and not file.exists()
    assert (tmp_path / "state").read_text() == "gone\n"


def test_installing_over_a_running_agent_waits_until_launchd_has_unloaded_it(
    relay, calls, tmp_path
):
    assert install(relay, "darwin") == install(relay, "darwin")
    assert (tmp_path / "state").read_text() == "loaded\n" and relay.is_installed()


def test_task_scheduler_gets_a_task(relay, calls):
    done = install(relay, "win32")
    task = ElementTree.fromstring(Path(done.file).read_bytes())
    assert task.findtext(".//{*}Arguments") == f'-P -m sendonce.relay "{relay.home.path}"'
    uninstall(relay, "win32")
    assert calls() == [
        f"schtasks /Create /TN {done.name} /XML {done.file} /F",
        f"schtasks /Run /TN {done.name}",
        f"schtasks /Delete /TN {done.name} /F",
    ]


def test_status_says_installed_only_if_the_manager_agreed(sendonce, calls, monkeypatch, tmp_path):
    monkeypatch.setenv("FAULT", "Failed to connect to bus")
    assert "Failed to connect to bus" in sendonce("relay", "install").error(1)["message"]
    assert not sendonce("relay", "status").ok["installed"]
    assert not list(tmp_path.rglob("sendonce-relay-*"))
    monkeypatch.delenv("FAULT")
    assert Path(sendonce("relay", "install").ok["file"]).exists()
    assert sendonce("relay", "status").ok["installed"]
    monkeypatch.setenv("FAULT", "Failed to connect to bus")
    assert sendonce("relay", "install").error(1)
    assert not sendonce("relay", "status").ok["installed"]


def test_a_system_without_the_manager_says_so(relay, calls, tmp_path):
    (tmp_path / "bin/systemctl").unlink()
    with pytest.raises(RelayError, match="no systemctl"):
        install(relay, "linux")
