"""DM of release 0.1.0: its database, and its page, left open while the service is upgraded."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.dm import Caller, running
from tests.support.servers import ServerProcess, eventually

FOLDER = Path(__file__).parent / "v1"
RUN = (
    "import socket, sys; from sendonce.dm.service.server import run; "
    "run(sys.argv[1], socket.socket(fileno={fd}))"
)
SET_UP = """
import json, sys
from sendonce.db import connect
from sendonce.dm.service.records import accounts, schema, tokens

def set_up(tx):
    made = [accounts.create(tx, f"c:{name}").id for name in ("ada", "bob")]
    return [tokens.start_session(tx, "c:ada"), *(tokens.create(tx, each).token for each in made)]

schema.prepare(database := connect(sys.argv[1]))
print(json.dumps(database.transact(set_up)))
"""


def test_the_new_fields_are_true_of_what_was_stored(tmp_path):
    then = json.loads((FOLDER / "dm.json").read_text())
    with running(shutil.copyfile(FOLDER / "dm.sqlite3", tmp_path / "dm.sqlite3")) as dm:
        ada = dm.caller("c:ada", then["token"])
        assert ada.fetch("/conversations/c:bob")["unread_emergency_seq"] == 4
        assert ada.fetch("/quota")["used"] == len(b"a file")
        assert ada.fetch("/conversations/g:crew")["maker"] is None
        assert ada.save_draft("g:crew", "Other", 0, displace=True).json()["version"] == 2
        [displaced] = ada.fetch("/conversations/g:crew/drafts")["displaced"]
        assert displaced["message_content"] == "Half a thought"


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_an_open_page_loses_no_words(engine, first_release, new_context, tmp_path, request):
    location = tmp_path / "dm.sqlite3"
    if engine == "postgresql":
        location = request.getfixturevalue("postgres").new_database()
    # While this link stands, a process that starts is of the first release.
    (release := tmp_path / "release").symlink_to(first_release / "src")
    env = {"PYTHONPATH": str(release)}
    made = subprocess.check_output([sys.executable, "-c", SET_UP, location], env=env)
    session, *tokens = json.loads(made)

    with (
        ServerProcess("-c", RUN, location, env=env) as service,
        closing(Caller(service.url, "c:ada", tokens[0])) as phone,
        closing(Caller(service.url, "c:bob", tokens[1])) as bob,
    ):

        def saved():
            return (phone.draft(bob) or {}).get("message_content")

        assert phone.get("/ping").status_code == 404
        bob.send(phone, "Help", emergency=True)
        context = new_context(service_workers="block")
        context.add_cookies([{"name": "dm_session", "value": session, "url": service.url}])
        context.add_init_script(f"localStorage.account = {json.dumps(phone.get('/me').text)}")
        page = context.new_page()
        page.goto(f"{service.url}/#/c:bob")
        composer = page.get_by_role("textbox", name="Message", exact=True)
        send = page.get_by_role("button", name="Send", exact=True)
        composer.fill("Saved")
        eventually(lambda: saved() == "Saved")

        service.kill()
        composer.fill("Saved, and sent meanwhile")
        send.click()
        expect(composer).to_have_value("")
        composer.fill("Typed meanwhile")
        release.unlink()
        service.start()
        assert phone.get("/ping").status_code == 200
        eventually(lambda: saved() == "Typed meanwhile")

        # A new page displaces its draft, and the old one still has its words.
        phone.save_draft(bob, "From a new page", 0, displace=True).raise_for_status()
        expect(page.get_by_role("group", name="Another draft")).to_contain_text("From a new page")
        expect(composer).to_have_value("Typed meanwhile")
        send.click()
        eventually(lambda: len(bob.texts(phone)) == 3)
        assert bob.texts(phone) == ["Help", "Saved, and sent meanwhile", "Typed meanwhile"]
        state = phone.fetch(f"/conversations/{bob}/drafts")
        assert (saved(), state["displaced"]) == ("From a new page", [])
