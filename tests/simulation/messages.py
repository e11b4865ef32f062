"""What a request carries, read as a server would read it."""

import email
import gzip
import json
from typing import NamedTuple
from urllib.parse import parse_qsl

from sendonce.server.batch import BATCH_PATH


class Message(NamedTuple):
    """A request, alone or in a batch."""

    key: str
    method: str
    path: str
    body: bytes
    contents: list  # One for each item that it carries.

    @property
    def is_bundle(self):
        return self.body.startswith(b"[")

    @property
    def is_withdrawal(self):
        return self.method == "OPTIONS"

    @property
    def is_invalid(self):
        return any(content.get("invalid") for content in self.contents)

    def result(self, server_id):
        """The body of a success."""
        return {"numbers": [content["n"] for content in self.contents], "id": server_id}


def message_of(request):
    key = request.headers["idempotency-key"].split()[-1]
    content_type = request.headers.get("content-type", "")
    return _message(key, request.method, request.path, request.body, content_type)


def messages_in(request):
    if request.method == "GET":  # A probe for a portal.
        return []
    if request.path != BATCH_PATH:
        return [message_of(request)]
    return [
        _message(it["key"], it["method"], it["path"], _compact(it["body"]), "application/json")
        for it in json.loads(gzip.decompress(request.body))["requests"]
    ]


def _message(key, method, path, body, content_type):
    if method == "DELETE":
        contents = [{"n": int(path.rpartition("/")[2])}]
    elif "form" in content_type:
        fields = _fields(body, content_type)
        contents = [fields | {"n": int(fields["n"])}]
    else:
        parsed = json.loads(body or b"[]")
        contents = parsed if isinstance(parsed, list) else [parsed]
    return Message(key, method, path, body, contents)


def _compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _fields(body, content_type):
    if "multipart" not in content_type:
        return dict(parse_qsl(body.decode()))
    parts = email.message_from_bytes(f"content-type: {content_type}\r\n\r\n".encode() + body)
    return {
        part.get_param("name", header="content-disposition"): part.get_payload()
        for part in parts.get_payload()
    }
