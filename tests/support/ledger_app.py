"""A server that writes down each request that it carries out, for tests to compare."""

import os
import signal

from sendonce.db import connect, migrate
from sendonce.server import Receiver, Response, no_accounts


def open_ledger(location):
    database = connect(location)
    migrate(database, "ledger", ["CREATE TABLE entries (id {serial}, lane TEXT, n INTEGER)"])
    return database


def write_entry(tx, request):
    entry = request.json()
    tx.execute("INSERT INTO entries (lane, n) VALUES (?, ?)", (entry.get("lane"), entry["n"]))
    return Response({"n": entry["n"]}, 201)


def entries(database):
    """The numbers that arrived in each lane, in order."""
    lanes = {}
    for lane, n in database.read(lambda tx: tx.execute("SELECT lane, n FROM entries ORDER BY id")):
        lanes.setdefault(lane, []).append(n)
    return lanes


def from_environment():
    """A `Receiver` on $LEDGER. If the file $LEDGER.die exists, it dies on the number in it."""
    location = os.environ["LEDGER"]
    marker = location + ".die"

    def write_or_die(tx, request):
        response = write_entry(tx, request)
        if os.path.exists(marker):
            with open(marker) as file:
                if int(file.read()) == request.json()["n"]:
                    os.remove(marker)
                    os.kill(os.getpid(), signal.SIGKILL)
        return response

    return Receiver(open_ledger(location), {"POST /entries": write_or_die}, owner=no_accounts)
