"""What a relay that this process starts cannot outlive.

A relay leaves its command's session and process group, which is enough under a shell, cron or
launchd. It cannot leave a container, or the control group of a systemd service.
"""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

# PID_NS_INIT_INO in linux/nsfs.h: the PID namespace that the machine booted with.
_MACHINES_NAMESPACE = 0xEFFFFFFC
# In /proc/self/cgroup, the line of cgroup v2, or of systemd's own hierarchy in v1.
_CGROUP = re.compile(r"^(?:0:|\d+:name=systemd):(/.+)$", re.MULTILINE)
# A unit's group comes after its slices. A user's own manager has slices and units of its own.
_SERVICE = re.compile(
    r"(?:/[^/]+\.slice)*+(?P<user>/user@\d+\.service(?:/[^/]+\.slice)*+)?+"
    r"/_?(?P<name>[^/]+\.service)(?:/|$)"
)
_SYSTEMCTL_SECONDS = 5


def ends_with(process: Path = Path("/proc/self")) -> str | None:
    """Words such as "the systemd service backup.service", or None if nothing of the kind is known.

    `process` is this process's folder in /proc.
    """
    if sys.platform != "linux":
        return None
    with suppress(OSError):  # A sandbox may have no /proc.
        for path in _CGROUP.findall((process / "cgroup").read_text()):
            if service := _SERVICE.match(path):
                return _if_it_ends_its_processes(service["name"], bool(service["user"]))
        # pid_namespaces(7): when the first process ends, the kernel kills the rest. That process
        # is this command, or the script or init that runs it. Of any other, nothing is known.
        if 1 in (os.getpid(), os.getppid()):
            is_container = (process / "ns/pid").stat().st_ino != _MACHINES_NAMESPACE
            return "its container" if is_container else None
    return None


def _if_it_ends_its_processes(service: str, is_users: bool) -> str | None:
    """The settings are those of systemd.kill(5) and systemd.service(5)."""
    manager, wanted = "--user" if is_users else "--system", "KillMode,RemainAfterExit,ExitType"
    command = ["systemctl", manager, "show", f"--property={wanted}", "--", service]
    try:
        shown = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=_SYSTEMCTL_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return f"the systemd service {service}, if that has the default KillMode"
    spares = {"KillMode=process", "KillMode=none", "RemainAfterExit=yes", "ExitType=cgroup"}
    return None if spares & set(shown.stdout.split()) else f"the systemd service {service}"
