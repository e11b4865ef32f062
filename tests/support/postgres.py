"""A throwaway PostgreSQL cluster on loopback, from the installed binaries."""

import glob
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.needs import need
from tests.support.servers import eventually

INSTALL = "sudo apt-get install postgresql"


def find_binaries():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    return Path(found).resolve().parent if found else None


def reset(connection):
    """Break a psycopg connection so that its next send fails, as after a long outage."""
    with socket.socket(fileno=os.dup(connection.fileno())) as link:
        link.shutdown(socket.SHUT_RDWR)


class Cluster:
    """Unless `durable`, it never syncs: it survives its own crash, though not the machine's."""

    def __init__(self, binaries, *, durable=False):
        self._binaries = binaries
        self._durable = durable
        self._numbers = itertools.count()
        self._password = secrets.token_hex(8)
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None

    def __enter__(self):
        # /tmp may be in memory, where a sync costs nothing.
        self._folder = Path(
            tempfile.mkdtemp(prefix="pg-", dir="/var/tmp" if self._durable else None)
        )
        (self._folder / "password").write_text(self._password)
        if self._user:
            shutil.chown(self._folder, self._user)
        options = "-D data -U sendonce -A password --pwfile password -E UTF8 --locale C --no-sync"
        assert self._spawn("initdb", *options.split()).wait() == 0, self._log()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._process = self._spawn("postgres", *options, *([] if self._durable else ["-F"]))
        eventually(self._answers)

    def stop(self, *, crash=False):
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://sendonce:{self._password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Returns its URL."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _spawn(self, program, *args):
        with open(self._folder / "log", "ab") as log:
            command = [self._binaries / program, *args]
            return subprocess.Popen(
                command, user=self._user, cwd=self._folder, stdout=log, stderr=log
            )

    def _answers(self):
        assert self._process.poll() is None, self._log()
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def _log(self):
        return (self._folder / "log").read_text()


@pytest.fixture(scope="session")
def postgres():
    """One for each test process. A test that stops it starts it again."""
    with Cluster(need(find_binaries(), "PostgreSQL", INSTALL)) as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres):
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)
