"""The queue commands, pointed at a program's outbox."""

import json

import pytest

from sendonce import Outbox
from tests.support.servers import dead_url


@pytest.fixture
def program(path_or_url):
    """Two owners who have chosen the same key, each with a stuck item for each destination."""
    send = dict.fromkeys(["hooks", "email"], lambda attempt: attempt.payload)
    with Outbox(path_or_url, send) as outbox:
        for owner in ("ann", "bob"):
            outbox.add("receipt", "refused", to="email", owner=owner, key="same-key")
            outbox.add("POST https://example.com/hook", "refused", to="hooks", owner=owner)
        outbox.flush(all_owners=True)
        yield outbox


def test_every_command_works_on_it_and_starts_no_relay(program, path_or_url, sendonce):
    def run(*args):
        return sendonce(*args, "--db", path_or_url)

    def listed(*filters):
        return [(each["owner"], each["to"]) for each in run("list", *filters).ok]

    assert listed("--owner", "bob") == [("bob", "email"), ("bob", "hooks")]
    assert listed("--to", "https://example.com") == [("ann", "hooks"), ("bob", "hooks")]
    shown = run("show", "same-key", "--owner", "ann").ok
    assert (shown["kind"], shown["url"], shown["payload"]) == ("receipt", None, "refused")
    assert "--db" in run("wait", "same-key", "--owner", "ann").error(1)["hint"]
    assert run("edit", "same-key", "--owner", "ann", "--data", '"sent"').ok["ok"]
    assert run("wait", "same-key", "--owner", "ann", "--timeout", "0").error(3)
    program.flush("ann")
    assert run("wait", "same-key", "--owner", "ann").ok["status"] == "sent"
    assert len(run("retry", "--all", "--to", "hooks").ok) == 2
    assert listed("--status", "stuck") == [("bob", "email")]
    assert run("withdraw", "same-key", "--owner", "bob", "--wait", "0").error(3)
    assert run("discard", "same-key", "--owner", "bob", "--yes").ok["may_have_arrived"]
    held = program.add("note", 1, to="email", owner="ann", decide=lambda items: "hold").key
    assert run("approve", held).ok["ok"] and run("cancel", held).ok["ok"]

    sendonce.env["SENDONCE_DB"] = path_or_url
    with sendonce.popen("watch", "--owner", "ann", "--to", "hooks") as watch:
        seen = json.loads(watch.stdout.readline())
        watch.kill()
    assert (seen["running"], seen["counts"]["waiting"], seen["last_error"]) == (None, 1, "refused")
    assert not sendonce.relay.home.has("relay.sqlite3") and sendonce.relay.leader() is None


@pytest.mark.parametrize("command", ["list", "dashboard"])
def test_a_wrong_db_is_named_and_makes_no_store(sendonce, command, tmp_path, postgres):
    assert "no database at" in sendonce(command, "--db", tmp_path / "typo.db").error(2)["message"]
    assert not list(tmp_path.glob("typo*"))
    assert "no outbox" in sendonce(command, "--db", postgres.new_schema()).error(1)["message"]
    with dead_url() as dead:
        away = sendonce(command, "--db", dead.replace("http://", "postgresql://ann:hunter2@"))
    assert "Cannot use" in away.error(1)["message"] and "hunter2" not in away.stderr
