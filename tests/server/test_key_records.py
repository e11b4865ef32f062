"""`handle_idempotent` without a front, and what can be done with the records."""

import pytest

from sendonce import MisuseError
from sendonce.server import (
    RefusalError,
    Request,
    create_tables,
    forget_owner,
    forget_result,
    handle_idempotent,
    key_was_used,
    problem,
    purge,
)
from tests.support.ledger_app import entries, open_ledger, write_entry


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    location = tmp_path / "app.db" if is_sqlite else request.getfixturevalue("postgres_url")
    with open_ledger(location) as database:
        create_tables(database)
        yield database


def job(key, n=1, owner="ann", handler=write_entry, **options):
    headers = {"idempotency-key": key} if key else {}
    request = Request("POST", "/entries", headers, b'{"n": %d}' % n, owner=owner)
    return lambda tx: handle_idempotent(tx, request, handler, **options)


def status(database, *args, **options):
    return database.transact(job(*args, **options)).status


def test_a_handler_that_returns_a_body_and_a_status_as_a_tuple_commits_nothing(database):
    def as_in_flask(tx, request):
        write_entry(tx, request)
        return {"error": "No"}, 422

    with pytest.raises(MisuseError, match=r"Response\(body, status\)"):
        database.transact(job("a", handler=as_in_flask))
    assert entries(database) == {}


def test_one_request_of_a_shared_commit_fails_and_the_others_commit(database):
    def refuse(tx, request):
        write_entry(tx, request)
        raise RefusalError(problem(410, "gone", "That till was removed."))

    def crash(tx, request):
        write_entry(tx, request)
        tx.execute("SELECT * FROM nowhere")

    jobs = [job("a", 1), job("b", 2, handler=refuse), job("c", 3, handler=crash), job("d", 4)]
    first, refused, crashed, last = database.transact_each(jobs)
    assert (first.status, refused.status, last.status) == (201, 410, 201)
    assert b'"target_gone"' in refused.body and "nowhere" in str(crashed.error)
    assert entries(database) == {None: [1, 4]}
    used = database.read(lambda tx: [key for key in "abcd" if key_was_used(tx, "ann", key)])
    assert used == ["a", "d"]


def test_a_key_can_be_optional(database):
    assert status(database, None) == 400
    assert [status(database, None, require_key=False) for _ in range(2)] == [201, 201]
    assert entries(database) == {None: [1, 1]}


def test_an_erased_result_is_gone_and_does_not_run_again(database):
    for key in "ab":
        status(database, key)
    database.transact(lambda tx: (forget_result(tx, "ann", "a"), purge(tx, older_than=3600)))
    assert [status(database, key) for key in "ab"] == [410, 201]
    database.transact(lambda tx: purge(tx, older_than=0))
    assert (status(database, "b"), status(database, "b", n=2)) == (410, 422)
    assert entries(database) == {None: [1, 1]}


def test_forgetting_an_owner_frees_that_owners_keys_alone(database):
    for owner in ("ann", "bob"):
        status(database, "a", owner=owner)
    database.transact(lambda tx: forget_owner(tx, "ann"))
    assert [status(database, "a", 2, owner) for owner in ("ann", "bob")] == [201, 422]
