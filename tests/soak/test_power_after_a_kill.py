from collections import Counter
from contextlib import suppress
from random import Random

from sendonce import StoreError
from sendonce.server import Request, create_tables, handle_idempotent
from tests.soak.disk import Disk, mounted
from tests.support.ledger_app import entries, open_ledger, write_entry

REQUEST = Request("POST", "/", {"idempotency-key": "key-0001"}, b'{"n": 1}', owner="")


def test_a_commit_that_a_killed_server_never_synced_is_synced_before_it_is_confirmed(tmp_path):
    def serve(disk, calls_left=None):
        with mounted([disk]), suppress(StoreError):
            try:
                database = open_ledger(disk.folder / "server")
                create_tables(database)
                disk.calls_left = calls_left
                return database.transact(lambda tx: handle_idempotent(tx, REQUEST, write_entry))
            finally:
                disk.calls_left = -1

    replays = 0
    for calls_left in range(20):
        disk = Disk(tmp_path / str(calls_left), Random(calls_left), Counter())
        first = serve(disk, calls_left)
        disk.calls_left = None
        second = serve(disk)
        assert second.status == 201
        replays += first is None and "idempotent-replayed" in dict(second.headers)
        disk.lose_power()
        with open_ledger(disk.folder / "server") as database:
            assert entries(database) == {None: [1]}
    assert replays
