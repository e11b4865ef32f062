"""Stores each line that it is sent, exactly once.

Usage, with uvicorn installed: python server.py DATABASE PORT
"""

import sys

import msgspec
import uvicorn

from sendonce.db import connect, migrate
from sendonce.server import Receiver, Response, no_accounts


class Line(msgspec.Struct):
    number: int
    text: str


def add_line(tx, request):
    """An ordinary insert. It is committed together with the request's key and this answer."""
    line = request.json(Line)
    sql = "INSERT INTO lines (number, text) VALUES (?, ?) RETURNING id"
    [(row_id,)] = tx.execute(sql, (line.number, line.text))
    return Response({"id": row_id}, 201)


database = connect(sys.argv[1])
migrate(database, "lines", ["CREATE TABLE lines (id {serial}, number INTEGER, text TEXT)"])
app = Receiver(database, {"POST /lines": add_line}, owner=no_accounts)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
