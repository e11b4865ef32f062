"""`sendonce worker` and `sendonce dashboard` as real processes."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import eventually

SENDONCE = [sys.executable, "-P", "-m", "sendonce.cli"]
client = httpx.Client(trust_env=False)


def samples(text):
    """By a sample's name, followed by the values of its labels in the order of their names."""
    return {
        (each.name, *(each.labels[name] for name in sorted(each.labels))): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }


class Worker:
    def __init__(self, path, log_file, *options, cwd=None, env=None):
        self._log_file = log_file
        command = [*SENDONCE, "worker", path, "--listen", "127.0.0.1:0", *options]
        with open(log_file, "wb") as log:
            self.process = subprocess.Popen(
                command, stderr=log, cwd=cwd, env=os.environ | (env or {})
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log_file.read_text()

    def logged(self, pattern):
        eventually(lambda: re.search(pattern, self.log) or self.process.poll() is not None)
        found = re.search(pattern, self.log)
        assert found, self.log
        return found

    def get(self, path):
        return client.get(self.logged(r"/metrics at (\S+)\n")[1] + path)

    def metrics(self):
        return samples(self.get("/metrics").text)


@contextmanager
def dashboard_command(*options, env=None):
    """Yields its link."""
    command = [*SENDONCE, "dashboard", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | (env or {})) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()
