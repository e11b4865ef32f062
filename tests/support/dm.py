"""A real DM service on loopback, in a thread or in a process, with accounts and tokens.

with running(tmp_path / "dm.sqlite3") as dm:
    ada, bob = dm.person("ada"), dm.person("bob")
    ada.send(bob, "Hello")
    assert bob.texts(ada) == ["Hello"]
"""

import hashlib
import json
import ssl
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import httpx
from argon2 import PasswordHasher

from sendonce.db import connect
from sendonce.dm.service.app import create_app
from sendonce.dm.service.http.node import Node
from sendonce.dm.service.records import accounts, codes, schema, tokens
from tests.support.servers import ServerProcess, serving

PASSWORD = "correct horse battery"
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading certificates takes longer than a test.


@cache
def _cheap_hash(password):
    return PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(password)


class Caller:
    """Calls /api/v1 as one account. `str()` of it is the account's id.

    It also has `get`, `post`, `headers` and the rest of an `httpx.Client`.
    """

    def __init__(self, url, account=None, token=None, transport=None):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        options = {"verify": _NO_TLS, "trust_env": False, "timeout": 60, "transport": transport}
        self.http = httpx.Client(base_url=f"{url}/api/v1", headers=headers, **options)
        self.id = account
        self.token = token

    def __getattr__(self, name):
        return getattr(self.http, name)

    def __str__(self):
        return self.id

    def fetch(self, path, **params):
        return self.get(path, params=params or None).raise_for_status().json()

    def keyed(self, path, body, key=None, **headers):
        headers["idempotency-key"] = key or str(uuid.uuid4())
        return self.post(path, json=body, headers=headers)

    def try_send(self, to, text="", key=None, **fields):
        return self.keyed(f"/conversations/{to}/messages", {"message_content": text, **fields}, key)

    def send(self, to, text="", key=None, **fields):
        """Returns the message."""
        return self.try_send(to, text, key, **fields).raise_for_status().json()

    def messages(self, address):
        """All of them, oldest first."""
        found, more = [], {}
        while True:
            page = self.fetch(f"/conversations/{address}/messages", limit=200, **more)
            found += page["items"]
            if page["next_cursor"] is None:
                return found[::-1]
            more = {"cursor": page["next_cursor"]}

    def texts(self, address):
        return [message["message_content"] for message in self.messages(address)]

    def receipt(self, address, status, up_to=None):
        body = {"status": status, "up_to": up_to}
        return self.post(f"/conversations/{address}/receipts", json=body)

    def group(self, slug, *members):
        """Returns its address."""
        body = {"slug": slug, "members": list(map(str, members))}
        return self.keyed("/groups", body).raise_for_status().json()["address"]

    def upload(self, data, media_type="image/png"):
        """Returns its hash."""
        sha256 = hashlib.sha256(data).hexdigest()
        headers = {"content-type": media_type}
        self.put(f"/files/{sha256}", content=data, headers=headers).raise_for_status()
        return sha256

    def draft(self, address):
        """The draft, or None."""
        answer = self.get(f"/conversations/{address}/draft")
        return None if answer.status_code == 404 else answer.raise_for_status().json()

    def save_draft(self, address, text, version, key=None, **fields):
        headers = {"if-match": str(version)} | ({"idempotency-key": key} if key else {})
        body = {"message_content": text, **fields}
        return self.put(f"/conversations/{address}/draft", json=body, headers=headers)

    @contextmanager
    def events(self, last_event_id=None):
        """Yields an iterator of (id, kind, data)."""
        headers = {} if last_event_id is None else {"last-event-id": str(last_event_id)}
        with self.stream("GET", "/events", headers=headers) as answer:
            yield _events_in(answer.raise_for_status().iter_lines())


def _events_in(lines):
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and "event" in fields:
            yield int(fields["id"]), fields["event"], json.loads(fields["data"])
            fields = {}


class Service:
    """Accounts are made in the database itself, so also while the service is down."""

    def __init__(self, location):
        self.location = str(location)
        self.database = connect(self.location)
        self.url = None
        self.node = None  # In a thread: its limits, for a test to change.
        self.process = None  # In a process: has kill(), start() and restart().
        self._callers = []
        schema.prepare(self.database)

    def person(self, handle, name=None, password=PASSWORD):
        """Makes c:HANDLE, and returns its `Caller`."""
        account, hashed = f"c:{handle}", _cheap_hash(password)

        def create(tx):
            accounts.create(tx, account, name)
            accounts.set_password_hash(tx, account, hashed)

        self.database.transact(create)
        return self.device(account)

    def agent(self, handle, custodian, name=None):
        account = f"si:{handle}"
        self.database.transact(lambda tx: accounts.create(tx, account, name, str(custodian)))
        return self.device(account)

    def device(self, account):
        """A `Caller` with a new token, for an account that exists."""
        token = self.database.transact(lambda tx: tokens.create(tx, str(account)))
        return self.caller(str(account), token.token)

    def caller(self, account=None, token=None):
        """Without a token, a stranger. It keeps cookies."""
        self._callers.append(Caller(self.url, account, token))
        return self._callers[-1]

    def cookie(self, account):
        """A signed-in session, as Playwright's `add_cookies` takes it."""
        value = self.database.transact(lambda tx: tokens.start_session(tx, str(account)))
        return {"name": "dm_session", "value": value, "url": self.url, "httpOnly": True}

    def link(self, kind="invitation", account=None):
        """A one-time link, with `.code` and `.url`. `kind` is first, invitation or reset."""
        whose = account and str(account)
        return self.database.transact(lambda tx: codes.issue(tx, kind, whose, self.url))

    def revoke(self, account):
        """Ends all its tokens and sessions."""
        self.database.transact(lambda tx: tokens.end_all(tx, str(account)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for caller in self._callers:
            caller.close()
        self.database.close()


@contextmanager
def running(location, wrap=lambda app: app, private_push=False):
    """In a thread, on an SQLite path or a PostgreSQL URL. `wrap` adds ASGI middleware.

    `private_push` lets it push to loopback, where `tests.support.push` listens.
    """
    with Service(location) as service:
        service.node = Node(connect(service.location), private_push)
        with serving(wrap(create_app(service.node))) as service.url:
            yield service


@contextmanager
def running_as_process(location, workers=1):
    """As `dm serve` runs it. While it is killed, connections wait for its next start."""
    run = (
        "import socket, sys; from sendonce.dm.service.server import run; "
        "run(sys.argv[1], socket.socket(fileno={fd}), int(sys.argv[2]))"
    )
    with Service(location) as service, ServerProcess("-c", run, location, workers) as process:
        service.process, service.url = process, process.url
        yield service


def refusal(answer):
    """The status and code of a problem document."""
    assert answer.headers["content-type"] == "application/problem+json", answer.text
    return answer.status_code, answer.json()["code"]


def at_once(*calls):
    """Runs each on a thread of its own, and returns their results."""
    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(lambda call: call(), calls))
