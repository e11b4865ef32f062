"""Makes the stores in v1/: python -m tests.formats.make

Once a format is released, its stores stay as they are, and a new format gets a new folder.
"""

import hashlib
import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import apsw

from sendonce import Answer, Outbox, Outcome, Policy
from sendonce.db import connect
from sendonce.server import Response, create_tables, forget_result, handle_idempotent
from sendonce.testing import FakeClock
from tests.formats.contents import (
    ERASED,
    FILE,
    FOLDER,
    LARGE_PAYLOAD,
    MADE_AT,
    ODD_VALUES,
    REQUESTS,
)
from tests.formats.page import calling
from tests.support.browser import chromium
from tests.support.dm import running

WORDS = "In the server's words."
OUTCOMES = {
    "sent": Outcome.sent(Answer(b'{"id": 1}', 201, {"location": "/notes/1"})),
    "refused": Outcome("refused", WORDS, Answer(b"No.", 422)),
    "conflict": Outcome.conflict(WORDS),
    "exhausted": Outcome.retry(WORDS),
    "unreachable": Outcome.no_answer(WORDS),
    "delayed": Outcome.busy(WORDS, after=600),
    "offline": Outcome.offline("No route to host"),
}


def copy(source, target):
    """As it stands, in one file."""
    with (
        closing(apsw.Connection(str(source))) as old,
        closing(apsw.Connection(str(target))) as new,
        new.backup("main", old, "main") as backup,
    ):
        backup.step()


def make_outbox(scratch):
    clock, target = FakeClock(MADE_AT), scratch / "outbox.sqlite3"

    def send(attempt):
        if attempt.payload == "sending":  # As if the process died now.
            copy(scratch / "outbox", target)
            return "sent"
        clock.advance(2 * (attempt.payload == "unreachable"))
        return OUTCOMES[attempt.payload]

    policy = Policy(max_attempts=1, give_up_after=1, concurrency=1)
    with Outbox(scratch / "outbox", send, policy, clock=clock) as outbox:
        for name in OUTCOMES:
            outbox.add("https://down.test/" if name == "offline" else "/notes", name, lane=name)
        outbox.add("PUT /notes/1", ODD_VALUES, lane="refused", key="given-key", headers={"A": "b"})
        outbox.add("/notes", LARGE_PAYLOAD, lane="refused")
        outbox.add_file("PUT /files", FILE, content_type="image/png", lane="refused")
        outbox.add("/notes", "held", decide=lambda _: "hold")
        outbox.add("/notes", "too old", ask_after=0)
        outbox.approve(outbox.add("/notes", "approved", ask_after=0, lane="refused").key)
        outbox.flush()
        outbox.add("/notes", "sending", owner="ada")
        outbox.flush("ada")
    with Outbox(target, clock=clock) as outbox:
        outbox.add("/notes", "unfiled", lane="refused")
        outbox.add("/notes", "unfiled too", lane="refused")


def make_keys(scratch):
    def handler(tx, request):
        return Response({"for": request.owner}, 201, {"location": f"/notes/{request.key}"})

    def fill(tx):
        for request in [*(first for first, _ in REQUESTS), ERASED]:
            assert handle_idempotent(tx, request, handler).status == 201
        forget_result(tx, ERASED.owner, ERASED.key)

    with connect(scratch / "keys.sqlite3") as database:
        create_tables(database)
        database.transact(fill)


def make_dm(scratch):
    with running(scratch / "dm") as dm:
        ada, bob = dm.person("ada", "Ada"), dm.person("bob", "Bob")
        scout = dm.agent("scout", ada, "Scout")
        crew = ada.group("crew", bob, scout)
        sha256 = hashlib.sha256(b"a file").hexdigest()
        headers = {"content-type": "text/plain"}
        ada.put(f"/files/{sha256}", content=b"a file", headers=headers).raise_for_status()
        first = ada.send(bob, "Hello", key="first-message")
        bob.send(ada, "café 😀", reply_to_message_id=first["id"], metadata={"n": 0.1})
        ada.send(bob, attachments=[{"sha256": sha256, "name": "a.txt"}])
        scout.send(crew, "Ready")
        bob.keyed(f"/conversations/{ada}/emergency", {"text": "Help"}).raise_for_status()
        bob.receipt(ada, "read").raise_for_status()
        ada.save_draft(crew, "Half a thought", 0).raise_for_status()
        paths = ["/me", "/agents", "/accounts?q=b", "/conversations", "/drafts"]
        paths += [f"/conversations/{address}/messages" for address in (bob, crew)]
        answers = {path: ada.fetch(path) for path in paths}
        copy(scratch / "dm", scratch / "dm.sqlite3")
    _write_json(scratch / "dm.json", {"token": ada.token, "file": sha256, "answers": answers})


def make_browser(scratch):
    with chromium() as browser, calling(browser, MADE_AT) as call:
        call("fill", "indexedDb")
        call("fill", "keyValue")
        _write_json(scratch / "browser.json", call("dump"))


def _write_json(path, value):
    path.write_text(json.dumps(value, indent=2) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for make in (make_outbox, make_keys, make_dm, make_browser):
            make(Path(folder))
        for made in [*Path(folder).glob("*.sqlite3"), *Path(folder).glob("*.json")]:
            print(shutil.copyfile(made, FOLDER / made.name))
