"""What makes a million items cost no more than a thousand, shown at a small size."""

import pytest
from sendonce.stores.indexes import INDEXES

from sendonce import Outbox, Policy
from sendonce.db.sqlite.transaction import SqliteTransaction
from sendonce.outbox import upkeep
from tests.outbox.helpers import DAY


def steps_of_each_call(path, send, clock, backlog):
    """How many instructions SQLite runs for each call."""
    outbox = Outbox(path, send, Policy(concurrency=1000), clock=clock)
    outbox.add_many("note", range(backlog), owner="ann", lane=lambda n: f"lane-{n % 50}")
    outbox.flush("ann")
    outbox.add_many("note", range(backlog), owner="bob", lane=lambda n: f"lane-{n // 2}")
    send.plan(f"head {backlog}", "refused")
    key = outbox.add("note", f"head {backlog}", owner="ann", lane="lane-0").key
    outbox.add_many("note", range(backlog), owner="ann", lane="lane-0")
    calls = {
        "add": lambda: outbox.add("note", 1, owner="ann", lane="lane-1").waits_behind,
        "add with a key": lambda: outbox.add("note", 1, owner="ann", key="order-0001"),
        "decide": lambda: outbox.add("note", 1, owner="cat", decide=lambda items: None),
        "flush": lambda: outbox.flush("ann"),
        "get": lambda: outbox.get(key),
        "counts": outbox.counts,
        "stuck items": lambda: list(outbox.items("stuck")),
        "asking items": lambda: list(outbox.items("needs_confirmation")),
        "first item": lambda: next(outbox.items("waiting")),
        "wake": outbox.wake,
        "retry": lambda: outbox.retry(key),
        "discard": lambda: outbox.discard(key),
    }
    steps = dict.fromkeys(calls, 0)

    def count():
        steps[name] += 1

    database = outbox.store.database
    for connection in (database._files.reader, database._files.writer):
        connection.set_progress_handler(lambda: bool(count()), 1)
    for name in calls:
        calls[name]()
    outbox.close()
    return steps


def test_no_call_works_harder_with_a_larger_backlog_or_history(tmp_path, send, clock):
    small, large = (steps_of_each_call(tmp_path / str(n), send, clock, n) for n in (300, 2400))
    assert all(small.values())
    assert {
        name: (small[name], large[name]) for name in small if large[name] > 2 * small[name]
    } == {}


def test_the_file_is_small_again_after_keep_sent(path, send, clock, monkeypatch):
    monkeypatch.setattr(upkeep, "STEP", 100)
    with Outbox(path, send, clock=clock) as outbox:
        outbox.close()
        new_size = path.stat().st_size
        outbox.add_many("note", ["x" * 1000] * 1000)
        outbox.add_file("file", bytes(1_000_000))
        outbox.flush()
        outbox.close()
        assert path.stat().st_size > 5 * new_size
        clock.advance(7 * DAY)
        outbox.flush()
        assert sum(outbox.counts().values()) == 0
        assert path.stat().st_size <= 1.2 * new_size


def test_a_removed_file_leaves_no_parts_behind(path):
    with Outbox(path) as outbox:
        outbox.cancel(outbox.add_file("file", bytes(1_000_000)).key)
        assert (
            outbox.store.database.read(lambda tx: tx.execute("SELECT 1 FROM sendonce_parts")) == []
        )


def test_a_round_settles_many_attempts_in_one_commit(outbox, monkeypatch):
    outbox.add_many("note", range(1000), lane=lambda n: str(n % 50))
    rounds, update = [], outbox.store.update
    monkeypatch.setattr(outbox.store, "update", lambda fn: rounds.append(fn) or update(fn))
    assert outbox.flush().sent == 1000
    assert len(rounds) < 500


@pytest.mark.parametrize("index", INDEXES)
def test_every_scan_uses_its_index_and_sorts_nothing(path, index, monkeypatch):
    plans, execute_many = [], SqliteTransaction.execute_many

    def explain(tx, sql, parameters):
        plans.append([row[-1] for row in execute_many(tx, f"EXPLAIN QUERY PLAN {sql}", parameters)])
        return []

    with Outbox(path) as outbox:
        monkeypatch.setattr(SqliteTransaction, "execute_many", explain)
        columns = len(INDEXES[index])
        for start in range(columns + 1):
            for length in range(columns + 2 - start):
                for up_to in (None, 1):
                    scan = (index, [(0,) * start], 1, (0,) * length, up_to)
                    outbox.store.read(lambda view, scan=scan: view.scan(*scan))
                    [plan] = plans.pop()
                    assert f"USING INDEX sendonce_by_{index}" in plan, scan
                    assert plan.startswith("SEARCH") or not (start or length or up_to), scan
