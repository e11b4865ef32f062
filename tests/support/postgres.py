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
from urllib.parse import urlsplit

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


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _answers(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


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
        self.port = _free_port()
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

    def new_schema(self):
        """Returns a URL for it. It is made much sooner than a database, and is never dropped."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def _spawn(self, program, *args):
        with open(self._folder / "log", "ab") as log:
            command = [self._binaries / program, *args]
            return subprocess.Popen(
                command, user=self._user, cwd=self._folder, stdout=log, stderr=log
            )

    def _answers(self):
        assert self._process.poll() is None, self._log()
        return _answers(self.url())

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


@pytest.fixture
def pgbouncer_url(postgres_url):
    """A fresh database behind PgBouncer in transaction mode. Clients share four servers in turn."""
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    program = need(
        shutil.which("pgbouncer", path=search_path), "PgBouncer", "sudo apt-get install pgbouncer"
    )
    server, port = urlsplit(postgres_url), _free_port()
    url = postgres_url.replace(f":{server.port}/", f":{port}/")
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="pgbouncer-") as name:
        folder = Path(name)
        (folder / "users").write_text(f'"{server.username}" "{server.password}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
        )
        if user:
            shutil.chown(folder, user)
        with open(folder / "log", "wb") as log:
            process = subprocess.Popen(
                [program, "pgbouncer.ini"], user=user, cwd=folder, stdout=log, stderr=log
            )
        try:
            eventually(lambda: process.poll() is not None or _answers(url))
            assert process.poll() is None, (folder / "log").read_text()
            yield url
        finally:
            process.kill()
            process.wait()


@pytest.fixture(params=["sqlite", "postgresql"])
def path_or_url(request, tmp_path):
    """Where a new database can be opened, on each engine."""
    is_sqlite = request.param == "sqlite"
    return str(tmp_path / "outbox.db") if is_sqlite else request.getfixturevalue("postgres_url")
