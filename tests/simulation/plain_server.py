"""A server that ignores keys: it carries out every request, and answers as real ones do."""

import json
from typing import NamedTuple

from sendonce import Answer
from tests.simulation.messages import message_of

HTML = {"content-type": "text/html; charset=utf-8"}
_JSON = {"content-type": "application/json"}
# By the name of a fault, how it reports a success.
_BARE = {
    "success with a broken body": [
        Answer(b'{"n', 201, _JSON, truncated=True),
        Answer(b"", 200, _JSON, truncated=True),
        Answer(b"\xff\xfe\x00", 201, _JSON),
    ],
    "success labelled as a page": [Answer(b"OK", 200, HTML), Answer(b"", 204, HTML)],
}
_UNCLEAR = {
    "success with a redirect": [
        Answer(b"", status, {"location": "/thanks"}) for status in (302, 303)
    ],
    "success with a page": [Answer(b"<!doctype html><h1>Thank you</h1>", 200, HTML)],
}
# What a site may answer to a path that it does not have.
MISSING_PAGES = {
    "not found": Answer(b"<h1>Not found</h1>", 404, HTML),
    "a catch-all page": Answer(b"<!doctype html><div id=app></div>", 200, HTML),
    "a catch-all redirect": Answer(b"", 302, {"location": "/"}),
    "the page of a success": _UNCLEAR["success with a page"][0],
}


class Reply(NamedTuple):
    answer: Answer
    truth: str | None = None  # See `judge.repeats`.


def new_id(world):
    """It needs percent-encoding in a path."""
    return f"id/{world.random.getrandbits(24)} ?"


class PlainServer:
    def __init__(self, world, setting, judge):
        self._world = world
        self._setting = setting
        self._judge = judge
        self._deleted = set()

    def answer(self, request):
        """None if the server died over it."""
        world, key = self._world, request.key
        message, account = message_of(request), request.headers.get("authorization")
        world.pause(0, 5 if world.strikes("server slow", key) else 0.02)
        if account is None:
            return Reply(Answer(b"Sign in", 401, HTML))
        if world.strikes("server dies before its commit"):
            return None
        if message.is_invalid or world.strikes("handler refuses", key):
            self._judge.server_said(key, "refused")
            return Reply(Answer(b"<h1>Bad request</h1>", 400, HTML))
        if message.path in self._deleted:
            self._judge.deleted_again(key)
            return Reply(MISSING_PAGES["not found"])
        if message.method == "DELETE":
            self._deleted.add(message.path)
        server_id = new_id(world)
        self._judge.arrived(account, message, server_id)
        if world.strikes("server dies after its commit"):
            return None
        if world.strikes("handler raises", key):  # It has no transaction to undo.
            return Reply(Answer(b"<h1>Server error</h1>", 500, HTML))
        return self._success(message, server_id)

    def _success(self, message, server_id):
        world = self._world
        truth = "done unclearly" if self._setting.expects_echo else "done"
        for fault, answers in (_BARE | _UNCLEAR).items():
            is_habit = answers == [MISSING_PAGES[self._setting.missing_page]]
            if is_habit or world.strikes(fault, message.key):
                self._judge.server_said(message.key, "bare answer")
                return Reply(
                    world.random.choice(answers), truth if fault in _BARE else "done unclearly"
                )
        if self._setting.expects_echo:
            world.note("success without the echo", message.key)
        return Reply(Answer(json.dumps(message.result(server_id)).encode(), 201, _JSON), truth)
