"""Room on the disk and in memory, on SQLite."""

import os
import shutil
import subprocess
import sys
import textwrap

import apsw
import pytest

from sendonce.db import connect

MB = 1 << 20
FILL = """
    WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < {})
    INSERT INTO t SELECT {} FROM counter
"""


@pytest.fixture
def database(tmp_path):
    with connect(tmp_path / "a.db") as database:
        run(database, "CREATE TABLE t (body);" + FILL.format(1000, "zeroblob(10000)"))
        yield database


def run(database, sql):
    return database.transact(lambda tx: tx.execute(sql))


def run_program(code, *args, prefix=()):
    program = f"FILL = {FILL!r}\n{textwrap.dedent(code)}"
    ran = subprocess.run([*prefix, sys.executable, "-c", program, *args], capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()


def test_a_drained_file_shrinks_in_small_steps(database):
    run(database, "DELETE FROM t")
    sizes = [os.path.getsize(database.name)]
    has_more = True
    while has_more:
        has_more = database.shrink()
        sizes.append(os.path.getsize(database.name))
        assert sizes[-2] - sizes[-1] < 2.1 * MB
        assert os.path.getsize(f"{database.name}-wal") < 2 * MB
    assert sizes[0] > 9 * MB and sizes[-1] < 50_000


def test_a_few_free_pages_are_left_without_taking_the_write_lock(database):
    run(database, "DELETE FROM t WHERE rowid <= 100")
    other = apsw.Connection(database.name)
    other.execute("BEGIN IMMEDIATE")
    assert not database.shrink()
    assert database.free_bytes() > 0


def test_shrinking_gives_way_to_a_long_read(database):
    other = apsw.Connection(database.name)
    other.execute("BEGIN; SELECT count(*) FROM t").fetchall()
    run(database, "DELETE FROM t")
    assert not database.shrink()
    other.close()
    assert database.shrink()


def test_a_full_disk_is_foreseen_and_the_log_gives_its_room_back(tmp_path):
    mount = 'mount -t tmpfs -o size=12m tmpfs "$0" && exec "$@"'
    small_disk = ["unshare", "-m", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*small_disk, "true"]).returncode:
        pytest.skip("This user may not mount a small disk.")
    code = """
        import shutil, sys, pytest
        from sendonce import DiskFullError
        from sendonce.db import connect

        MB = 1 << 20
        database = connect(sys.argv[1] + "/a.db")
        def fill(tx, megabytes):
            tx.execute(FILL.format(100 * megabytes, "zeroblob(10000)"))
            return database.free_bytes()

        database.transact(lambda tx: tx.execute("CREATE TABLE t (body)"))
        # Each megabyte is needed twice: in the log, and in the file.
        foreseen = database.transact(lambda tx: fill(tx, 3))
        assert 5.5 * MB < foreseen < 6.5 * MB and abs(database.free_bytes() - foreseen) < MB / 4
        with pytest.raises(DiskFullError):
            database.transact(lambda tx: fill(tx, 30))
        assert shutil.disk_usage(sys.argv[1]).free == database.free_bytes() > 8.5 * MB
        database.transact(lambda tx: fill(tx, 1))
        assert database.read(lambda tx: tx.execute("SELECT count(*) FROM t")) == [(400,)]
        assert database.read(lambda tx: tx.execute("PRAGMA integrity_check")) == [("ok",)]
    """
    run_program(code, tmp_path, prefix=small_disk)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_large_migration_needs_little_memory(tmp_path):
    code = """
        import re, sys
        from sendonce.db import connect, migrate

        def rebuild(tx):
            tx.execute("UPDATE t SET body = upper(body); CREATE TABLE new (body NOT NULL)")
            tx.execute("INSERT INTO new SELECT * FROM t ORDER BY body; DROP TABLE t")

        steps = ["CREATE TABLE t (body);" + FILL.format(60_000, "printf('%d%.900c', -n, 'x')")]
        with connect(sys.argv[1]) as database:
            migrate(database, "test", steps)
            migrate(database, "test", [*steps, rebuild])
            assert database.read(lambda tx: tx.execute("SELECT count(*) FROM new")) == [(60_000,)]
        peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        assert peak < 60_000, f"{peak} kB"
        assert not {"asyncio", "psycopg"} & sys.modules.keys()
    """
    run_program(code, tmp_path / "a.db")
