"""Registering the relay with the system, so that it comes back after a crash or a reboot."""

import hashlib
import os
import plistlib
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

from sendonce.relay.relay import INSTALLED_FILE, Relay, RelayError

# Longer than a relay takes to end: it gives the attempts in flight a few seconds.
_UNLOAD_SECONDS = 30.0


class Installed(NamedTuple):
    """The service that `install` registered, its definition file, and a note for the user."""

    manager: str
    name: str
    file: str
    note: str | None


def install(relay: Relay, platform: str = sys.platform) -> Installed:
    """Register `relay` with the service manager of `platform`, a `sys.platform`, and start it."""
    name, command = _service_name(relay), relay.command()
    relay.home.remove(INSTALLED_FILE)  # A failure below may leave an earlier service undone.
    if platform == "darwin":
        installed = _launchd(name, command)
    elif platform == "win32":
        installed = _task_scheduler(name, command, Path(relay.home.file("task.xml")))
    else:
        installed = _systemd(name, command)
    relay.home.write(INSTALLED_FILE, installed._asdict())
    return installed


def uninstall(relay: Relay, platform: str = sys.platform) -> bool:
    """Undo `install` for the same `relay` and `platform`. False if it was not installed."""
    record = relay.home.read(INSTALLED_FILE, dict[str, str | None])
    if record is None:
        return False
    name, file = _service_name(relay), Path(record["file"] or "")
    if platform == "darwin":
        _unload(f"gui/{os.getuid()}/{name}")
    elif platform == "win32":
        _run("schtasks", "/Delete", "/TN", name, "/F")
    elif file.exists():
        _run("systemctl", "--user", "disable", "--now", file.name)
    file.unlink(missing_ok=True)
    relay.home.remove(INSTALLED_FILE)
    return True


def _service_name(relay: Relay) -> str:
    """The name includes a hash of the path, so that each home has its own service."""
    return f"{relay.name}-relay-{hashlib.sha256(os.fsencode(relay.home.path)).hexdigest()[:8]}"


_UNIT = """\
[Unit]
Description={name}
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=2

[Install]
WantedBy=default.target
"""


def _systemd(name: str, command: list[str]) -> Installed:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    file = config / "systemd" / "user" / f"{name}.service"
    # Variables are expanded in the arguments, but not in the program's path.
    arguments = [command[0], *(each.replace("$", "$$") for each in command[1:])]
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%"})
    line = " ".join(f'"{each.translate(escapes)}"' for each in arguments)
    _register(
        file,
        os.fsencode(_UNIT.format(name=name, command=line)),
        ["systemctl", "--user", "daemon-reload"],
        ["systemctl", "--user", "enable", "--now", file.name],
    )
    note = "It starts when you log in. To start it at boot instead, run `loginctl enable-linger`."
    return Installed("systemd", name, str(file), note)


def _launchd(name: str, command: list[str]) -> Installed:
    file = Path.home() / "Library" / "LaunchAgents" / f"{name}.plist"
    agent = {
        "Label": name,
        "ProgramArguments": command,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
    }
    domain = f"gui/{os.getuid()}"
    _unload(f"{domain}/{name}")
    _register(
        file,
        plistlib.dumps(agent),
        ["launchctl", "enable", f"{domain}/{name}"],  # One that was disabled cannot be loaded.
        ["launchctl", "bootstrap", domain, str(file)],
    )
    return Installed("launchd", name, str(file), "It starts when you log in.")


def _unload(service: str) -> None:
    """`bootout` can return while the agent is still ending, and until then `bootstrap` fails."""
    _run("launchctl", "bootout", service, may_fail=True)
    deadline = time.monotonic() + _UNLOAD_SECONDS
    while _run("launchctl", "print", service, may_fail=True):
        if time.monotonic() >= deadline:
            raise RelayError(f"launchd has not unloaded {service}. Try again in a moment.")
        time.sleep(0.1)


# The time trigger brings a crashed relay back within a minute. It does nothing while one runs.
_TASK = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers>
    <TimeTrigger>
      <Repetition><Interval>PT1M</Interval></Repetition>
      <StartBoundary>2000-01-01T00:00:00</StartBoundary>
    </TimeTrigger>
  </Triggers>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
  </Settings>
  <Actions>
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


def _task_scheduler(name: str, command: list[str], file: Path) -> Installed:
    without_window = Path(command[0]).with_name("pythonw.exe")
    program = str(without_window) if without_window.exists() else command[0]
    arguments = subprocess.list2cmdline(command[1:])
    _register(
        file,
        _TASK.format(program=escape(program), arguments=escape(arguments)).encode("utf-16"),
        ["schtasks", "/Create", "/TN", name, "/XML", str(file), "/F"],
        ["schtasks", "/Run", "/TN", name],
    )
    return Installed("Task Scheduler", name, str(file), "It runs while you are logged in.")


def _register(file: Path, content: bytes, *commands: list[str]) -> None:
    """Write the service's definition and run the commands. Remove it again if one fails."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    try:
        for command in commands:
            _run(*command)
    except RelayError:
        file.unlink()
        raise


def _run(*command: str, may_fail: bool = False) -> bool:
    """Whether it succeeded."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise RelayError(
            f"This system has no {command[0]}. Have its service manager run `relay run` instead."
        ) from None
    if done.returncode and not may_fail:
        raise RelayError(f"`{' '.join(command)}` failed: {(done.stderr or done.stdout).strip()}")
    return done.returncode == 0
