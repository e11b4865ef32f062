"""What a request carries, read as a server would read it."""

import gzip
import json
from typing import NamedTuple

from sendonce.server.batch import BATCH_PATH


class Message(NamedTuple):
    """A request, alone or in a batch."""

    key: str
    method: str
    path: str
    body: bytes

    @property
    def content(self):
        if self.method == "DELETE":
            return {"n": int(self.path.rpartition("/")[2])}
        return json.loads(self.body)


def message_of(request):
    return Message(request.key, request.method, request.path, request.body)


def messages_in(request):
    if request.method == "GET":  # A probe for a portal.
        return []
    if request.path != BATCH_PATH:
        return [message_of(request)]
    return [
        Message(it["key"], it["method"], it["path"], json.dumps(it.get("body")).encode())
        for it in json.loads(gzip.decompress(request.body))["requests"]
    ]
