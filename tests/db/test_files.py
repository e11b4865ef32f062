"""Someone else touches an open SQLite database's files. Then the program is killed."""

import signal
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from sendonce import StoreError
from sendonce.db import CommitUnknownError, connect

PROGRAM = """
import os, shutil, signal, sqlite3, subprocess, sys
from pathlib import Path
from sendonce import StoreError
from sendonce.db import connect

path = sys.argv[1]
database = connect(path)
database.transact(lambda tx: tx.execute("CREATE TABLE IF NOT EXISTS t (n)"))

def add(n, meanwhile=object):
    try:
        database.transact(lambda tx: (tx.execute("INSERT INTO t VALUES (?)", (n,)), meanwhile()))
    except StoreError as error:
        print(error, flush=True)

def replace(name, content):
    Path(name + ".new").write_bytes(content)
    os.replace(name + ".new", name)
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store" / "a.db"


def run_and_kill(path, code):
    """Returns the errors of the adds."""
    program = f"{PROGRAM}\n{textwrap.dedent(code)}\nos.kill(os.getpid(), signal.SIGKILL)"
    ran = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (-signal.SIGKILL, "")
    return ran.stdout.splitlines()


def stored(path):
    with connect(path) as database:
        assert database.read(lambda tx: tx.execute("PRAGMA integrity_check")) == [("ok",)]
        return [n for (n,) in database.read(lambda tx: tx.execute("SELECT n FROM t"))]


def adds_around(harm, during_a_transaction):
    second = f"add(2, lambda: {harm})" if during_a_transaction else f"{harm}; add(2)"
    return f"add(1); {second}; add(3)"


@pytest.mark.parametrize("during_a_transaction", [False, True])
@pytest.mark.parametrize(
    "harm",
    [
        "os.remove(path + '-wal')",
        "os.remove(path + '-shm')",
        "[os.remove(path + ending) for ending in ('-wal', '-shm')]",
        "replace(path + '-wal', b'')",
        "replace(path + '-wal', b'rubbish' * 1000)",
    ],
)
def test_the_loss_of_the_log_is_mended(path, harm, during_a_transaction):
    assert run_and_kill(path, adds_around(harm, during_a_transaction)) == []
    assert stored(path) == [1, 2, 3]


@pytest.mark.parametrize("during_a_transaction", [False, True])
@pytest.mark.parametrize(
    "harm",
    [
        "os.remove(path)",
        "replace(path, b'')",
        "shutil.rmtree(os.path.dirname(path))",
        "os.rename(os.path.dirname(path), os.path.dirname(path) + '-moved')",
        "replace(path + '-wal', Path(path + '-wal').read_bytes())",
    ],
)
def test_a_loss_that_cannot_be_mended_is_named_and_a_copy_is_saved(
    path, harm, during_a_transaction
):
    errors = run_and_kill(path, adds_around(harm, during_a_transaction))
    [copy] = path.parent.glob("a.db-rescued-*")
    assert len(errors) == 2
    assert all("deleted, moved or replaced" in each and str(copy) in each for each in errors)
    assert ("commit was under way" in errors[0]) == during_a_transaction
    assert stored(copy) == ([1, 2] if during_a_transaction else [1])


def test_a_file_that_took_the_name_does_not_get_our_log(path):
    other = path.with_name("other.db")
    with connect(other) as database:
        database.transact(lambda tx: tx.execute("CREATE TABLE t (n); INSERT INTO t VALUES (9)"))
    assert run_and_kill(path, f"add(1); os.replace({str(other)!r}, path); add(2)")
    assert stored(path) == [9]


def test_two_processes_go_on_after_the_log_is_deleted(path):
    def add(n):
        database.transact(lambda tx: tx.execute("INSERT INTO t VALUES (?)", (n,)))

    with connect(path) as database:
        assert run_and_kill(path, "add(1); os.remove(path + '-wal'); add(2)") == []
        add(3)
        assert run_and_kill(path, "add(4)") == []
    assert stored(path) == [1, 2, 3, 4]


def test_a_deleted_file_is_not_made_again_in_silence(path):
    with connect(path) as database:
        with pytest.raises(CommitUnknownError):
            database.transact(lambda tx: path.unlink())
        database.close()
        with pytest.raises(StoreError, match="Cannot use"):
            database.transact(lambda tx: None)
    assert not path.exists()


@pytest.mark.parametrize(
    "visit",
    [
        "other = sqlite3.connect(path); other.execute('SELECT * FROM t').fetchall(); other.close()",
        "[shutil.copy(path + ending, path + '.copy') for ending in ('', '-shm')]",
    ],
)
def test_it_goes_on_when_this_process_opens_and_closes_the_file(path, visit):
    code = f"""
        add(1)
        log = os.open(path + "-wal", os.O_RDONLY)
        {visit}
        add(2)
        look = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('SELECT * FROM t')"
        subprocess.run([sys.executable, "-c", look, path], check=True)
        add(3)
        assert os.fstat(log).st_nlink == 1 or sys.platform != "linux"
    """
    assert run_and_kill(path, code) == []
    assert stored(path) == [1, 2, 3]


def test_a_write_by_sqlite3_between_ours_is_kept(path):
    with connect(path) as database:
        database.transact(lambda tx: tx.execute("CREATE TABLE t (n); INSERT INTO t VALUES (1)"))
        with closing(sqlite3.connect(path)) as other, other:
            other.execute("INSERT INTO t VALUES (2)")
        database.transact(lambda tx: tx.execute("INSERT INTO t VALUES (3)"))
    assert stored(path) == [1, 2, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_closing_leaves_one_file_and_no_descriptor(path):
    with connect(path), connect(path) as second:
        for _ in range(3):
            second.close()
            second.revision()
    assert list(path.parent.iterdir()) == [path]
    open_files = [str(each.resolve()) for each in Path("/proc/self/fd").iterdir()]
    assert not [each for each in open_files if str(path) in each]
