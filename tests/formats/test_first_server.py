"""Real servers of release 0.1.0, through each front: what they make of a withdrawal, and store."""

import json
import sqlite3
from contextlib import closing

import pytest

from sendonce import Answer
from sendonce.protocol import withdrawal
from sendonce.server import Receiver, no_accounts
from tests.server.wire import gunicorn_process, request
from tests.support.servers import serving, uvicorn_process

# Each handler runs for every method and path that it can, and leaves a mark outside the database.
APPS = """
import os
from pathlib import Path

import sendonce
from sendonce.server import Receiver, no_accounts

assert sendonce.__file__.startswith(os.environ["PYTHONPATH"])
ROUTES, METHODS = ["POST /sales"], ["POST", "OPTIONS"]

def ran(*_, **__):
    Path("ran").touch()
    return "ran"

def receiver():
    return Receiver("app.db", {f"{method} /{{any}}": ran for method in METHODS}, owner=no_accounts)

def keyed(front, app):
    from sqlalchemy import create_engine
    engine = create_engine("sqlite:///app.db")
    return front.IdempotencyMiddleware(app, engine, ROUTES, owner=no_accounts, require_key=False)

def asgi():
    from fastapi import FastAPI
    from sendonce.server import asgi
    app = FastAPI()
    app.api_route("/{any}", methods=METHODS)(lambda: ran())
    return keyed(asgi, app)

def wsgi():
    from flask import Flask
    from sendonce.server import wsgi
    app = Flask(__name__)
    app.route("/<any>", methods=METHODS)(ran)
    return keyed(wsgi, app.wsgi_app)

def django():
    from django.conf import settings
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path
    settings.configure(
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=["sendonce.server.django"],
        MIDDLEWARE=["sendonce.server.django.IdempotencyMiddleware"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "app.db"}},
        SENDONCE={"routes": ROUTES, "owner": no_accounts},
    )
    globals()["urlpatterns"] = [path("<any>", lambda *_, **__: HttpResponse(ran()))]
    app = get_wsgi_application()
    call_command("migrate", verbosity=0)
    return app

def dm():
    from sendonce.db import connect
    from sendonce.dm.service.app import create_app
    from sendonce.dm.service.http.node import Node
    from sendonce.dm.service.records import accounts, tokens
    app = create_app(node := Node(connect("app.db")))
    node.database.transact(lambda tx: accounts.create(tx, "c:ada", None))
    Path("token").write_text(node.database.transact(lambda tx: tokens.create(tx, "c:ada")).token)
    return app
"""


def old_server(front, first_release, folder):
    (folder / "old_apps.py").write_text(APPS)
    options = {"cwd": folder, "env": {"PYTHONPATH": str(first_release / "src")}}
    if front in ("wsgi", "django"):
        return gunicorn_process(f"old_apps:{front}()", **options)
    return uvicorn_process(f"old_apps:{front}", "--factory", **options)


def withdraw(method, url, key="k", headers=()):
    method, url, headers = withdrawal.request_for(method, url, key, dict(headers))
    reply = request(url, b"", headers, method)
    return withdrawal.read_answer(Answer(reply.body, reply.status, dict(reply.headers)), key).name


@pytest.mark.parametrize("front", ["receiver", "asgi", "wsgi", "django"])
def test_a_withdrawal_runs_no_handler(front, first_release, tmp_path):
    with old_server(front, first_release, tmp_path) as server:
        for path in ("/sales", "/unlisted"):
            assert withdraw("POST", server.url + path) == "unsupported"
        assert not (tmp_path / "ran").exists()
        assert request(f"{server.url}/sales", {}, {"idempotency-key": "k"}).status == 200
        assert (tmp_path / "ran").exists()


def test_a_withdrawal_changes_nothing_in_dm(first_release, tmp_path):
    def contents():
        with closing(sqlite3.connect(tmp_path / "app.db")) as connection:
            return list(connection.iterdump())

    with old_server("dm", first_release, tmp_path) as server:
        assert request(f"{server.url}/healthz", b"", {}, "GET").status == 200
        before, ada = contents(), {"authorization": f"Bearer {(tmp_path / 'token').read_text()}"}
        for route in ("POST /conversations/c:ada/messages", "POST /tokens", "DELETE /session"):
            method, path = route.split()
            assert withdraw(method, f"{server.url}/api/v1{path}", headers=ada) == "unsupported"
        assert contents() == before


def test_a_large_body_that_it_recorded_replays_and_is_not_withdrawn(first_release, tmp_path):
    body = {f"é{n}": [1e-9, 1.50, {"b": "x" * (n % 40), "a": None}] for n in range(3000, 0, -1)}
    body["long"] = [[2.0] * 9000, "y" * 20_000]
    with old_server("receiver", first_release, tmp_path) as server:
        assert request(f"{server.url}/sales", body, {"idempotency-key": "k"}).status == 200
    with serving(Receiver(tmp_path / "app.db", {"POST /sales": print}, owner=no_accounts)) as url:
        respaced = json.dumps(body, indent=1, sort_keys=True).encode()
        assert request(f"{url}/sales", respaced, {"idempotency-key": "k"}).is_replay
        assert withdraw("POST", f"{url}/sales") == "recorded"
