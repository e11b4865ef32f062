"""Running a test's function in a process of its own, with a main thread and limits of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.outbox.helpers import PATIENCE


def run_in_process(fn, *arguments, prefix=(), first="", returncode=0):
    """Returns its output. `prefix` goes before the command, and `first` before any import."""
    code = (
        f"{first}\nimport faulthandler\n"
        f"faulthandler.dump_traceback_later({PATIENCE}, exit=True)\n"
        f"from {fn.__module__} import {fn.__name__} as fn\nfn(*{arguments!r})"
    )
    command = [*prefix, sys.executable, "-c", code]
    root = Path(__file__).parents[2]
    run = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert run.returncode == returncode, run.stderr
    return run.stdout


def small_disk(folder, megabytes):
    """A `prefix` under which a real file system of this size is mounted on the folder."""
    mount = f'mount -t tmpfs -o size={megabytes}m tmpfs "$0" && exec "$@"'
    prefixes = [["unshare", flags, "sh", "-c", mount, str(folder)] for flags in ("-m", "-rm")]
    allowed = (
        prefix
        for prefix in prefixes
        if shutil.which("unshare")
        and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    )
    return next(allowed, None) or pytest.skip("This user may not mount a tmpfs with `unshare`.")
