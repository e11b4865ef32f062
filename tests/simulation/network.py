"""The link, in the place of the HTTP client. Above it are the real `Http` and its batcher."""

import gzip
import json
from contextlib import contextmanager
from functools import partial
from queue import Empty
from urllib.parse import urlsplit

from greenlet import getcurrent

from sendonce import Answer, Outcome, SendonceError
from sendonce.server import Request
from sendonce.server.batch import BATCH_PATH
from tests.simulation.setting import LONGEST_DELAY
from tests.simulation.world import Mailbox

_PAGE = {"content-type": "text/html"}
_PORTAL_ANSWERS = [
    Answer(b"<h1>Sign in</h1>", 200, _PAGE),
    Answer(b"", 302, {"location": "/sign-in"}),
    Answer(b"<h1>Sign in</h1>", 511, _PAGE),
]


class Network:
    def __init__(self, world, server, judge):
        self._world = world
        self._server = server
        self._judge = judge
        self._awaited = []
        self.down_until = 0.0
        self.under_way = 0  # Copies of requests that can still take effect.

    def exchange(self, method, url, headers, body, timeout, most=None):
        world = self._world
        if world.now < self.down_until:
            world.note("connection refused")
            world.pause(0, 0.2)
            return Outcome.offline("No route to host")
        try:
            body = body if isinstance(body, bytes) else b"".join(body)
        except SendonceError:
            return Outcome.no_answer("The upload broke off.")
        request = Request(method, urlsplit(url).path, dict(headers), body)
        keys = _keys_in(request)
        self._judge.left_the_device(keys)
        world.note("batch sent" if request.path == BATCH_PATH else "request sent", *keys)
        with self._awaiting(keys):
            return self._send(request, keys, timeout)

    async def exchange_async(self, *request):
        self._world.note("request made on the event loop")
        answer = self.exchange(*request)
        getcurrent().loop.wait_until_running()
        return answer

    @contextmanager
    def _awaiting(self, keys):
        mine = [(key, getcurrent().process) for key in keys]
        for key, process in self._awaited:
            if key in keys and process is not getcurrent().process and not process.is_dead:
                self._world.note("item in two senders' hands", key)
        self._awaited += mine
        yield
        for each in mine:
            self._awaited.remove(each)

    def _send(self, request, keys, timeout):
        world = self._world
        answers = Mailbox(world)
        if world.strikes("portal answers"):
            answers.put(world.random.choice(_PORTAL_ANSWERS))
        elif not world.strikes("request lost"):
            for _ in range(1 + world.strikes("request doubled")):
                self.under_way += 1
                world.spawn(partial(self._deliver, request, keys, answers))
        try:
            return answers.get(timeout + LONGEST_DELAY * world.strikes("send ignores its timeout"))
        except Empty:
            return Outcome.no_answer("Timed out.", timed_out=True)

    def _deliver(self, request, keys, answers):
        world = self._world
        self._travel("request delayed", keys)
        if world.strikes("gateway gives up", *keys):
            answers.put(Answer(b"", 504))
            world.pause(0, 3)
        if request.path == BATCH_PATH and world.strikes("proxy refuses a batch", *keys):
            answer = Answer(b"", world.random.choice([404, 413, 429, 502]))
        else:
            # The server then sees other content under the key: a conflict after a true arrival.
            query = "via=proxy" if world.strikes("proxy changes the query", *keys) else ""
            copy = Request(request.method, request.path, request.headers, request.body, query)
            answer = self._server.answer(copy)
        self.under_way -= 1
        self._travel("answer delayed", keys)
        if answer is not None and not world.strikes("answer lost", *keys):
            world.note("answered", answer.status, *keys)
            answers.put(answer)
        elif world.random.random() < 0.5:
            answers.put(Outcome.no_answer("Connection reset."))

    def _travel(self, delay, keys):
        self._world.pause(0.01, LONGEST_DELAY if self._world.strikes(delay, *keys) else 0.2)


def _keys_in(request):
    if request.path != BATCH_PATH:
        return [request.key]
    return [entry["key"] for entry in json.loads(gzip.decompress(request.body))["requests"]]
