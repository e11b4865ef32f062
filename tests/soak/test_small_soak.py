from tests.soak import late
from tests.soak.power import SITUATIONS, run_power_cuts
from tests.soak.processes import run_kills


def test_what_was_accepted_or_confirmed_survives_power_cuts():
    seen = run_power_cuts(range(15))
    assert [situation for situation in SITUATIONS if not seen[situation]] == []


def test_all_arrives_once_and_in_order_through_kills_on_sqlite(tmp_path):
    seen = run_kills(str(tmp_path / "outbox"), str(tmp_path / "server"), items=1000, kills=10)
    assert seen["items accepted"] == 1000
    assert seen["senders killed"] and seen["servers killed"]


def test_all_arrives_once_and_in_order_through_kills_on_postgresql(postgres_url):
    seen = run_kills(postgres_url, postgres_url, items=1000, kills=10)
    assert seen["items accepted"] == 1000
    assert seen["senders killed"] and seen["servers killed"]


def test_an_item_that_commits_late_is_never_skipped(postgres_url):
    seen = late.run_late_commits(postgres_url, items=200)
    assert [situation for situation in late.SITUATIONS if not seen[situation]] == []
