"""The link, in the place of the HTTP client. Above it are the real `Http` and its batcher."""

import asyncio
import gzip
import json
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from urllib.parse import urlsplit

from greenlet import getcurrent

from sendonce import Answer, Outcome, SendonceError
from sendonce.sender.requests import Requests
from sendonce.server import Request
from sendonce.server.batch import BATCH_PATH
from tests.simulation.setting import LONGEST_DELAY

_PAGE = {"content-type": "text/html"}
_PORTAL_ANSWERS = [
    Answer(b"<h1>Sign in</h1>", 200, _PAGE),
    Answer(b"", 302, {"location": "/sign-in"}),
    Answer(b"<h1>Sign in</h1>", 511, _PAGE),
]

# What the link has told the current request: for each item, a status and its Retry-After.
_replies = ContextVar("replies")


class WatchedRequests(Requests):
    """Tells the judge which lease each reply belongs to, and whether its sender still listened."""

    def __init__(self, judge, *arguments):
        super().__init__(*arguments)
        self._judge = judge

    async def _make(self, request, attempts):
        _replies.set(replies := [])
        await super()._make(request, attempts)
        self._judge.traffic.replied(request, replies, not attempts[0].cancelled.is_set())


class Network:
    def __init__(self, world, server, judge):
        self._world = world
        self._server = server
        self._judge = judge
        self._awaited = []
        self.down_until = 0.0
        self.under_way = 0  # Copies of requests that can still take effect.

    async def exchange(self, method, url, headers, body, timeout, most=None):
        world = self._world
        if world.now < self.down_until:
            world.note("connection refused")
            await asyncio.sleep(world.random.uniform(0, 0.2))
            _replies.get().append(("offline", None))
            return Outcome.offline("No route to host")
        try:
            body = body if isinstance(body, bytes) else b"".join([part async for part in body])
        except SendonceError:
            return Outcome.no_answer("The upload broke off.")
        _, host, path, _, _ = urlsplit(url)
        request = Request(method, path, dict(headers), body)
        keys = _keys_in(request)
        self._judge.left_the_device(keys, f"http://{host}")
        world.note("batch sent" if path == BATCH_PATH else "request sent", *keys)
        with self._awaiting(keys):
            answer = await self._send(host, request, keys, timeout)
        if isinstance(answer, Answer):
            _replies.get().extend(_replies_in(answer, request))
        return answer

    @contextmanager
    def _awaiting(self, keys):
        mine = [(key, getcurrent().process) for key in keys]
        for key, process in self._awaited:
            if key in keys and process is not getcurrent().process and not process.is_dead:
                self._world.note("item in two senders' hands", key)
        self._awaited += mine
        try:
            yield
        finally:
            for each in mine:
                self._awaited.remove(each)

    async def _send(self, host, request, keys, timeout):
        world, loop = self._world, asyncio.get_running_loop()
        first = loop.create_future()

        def reply(answer):
            loop.call_soon_threadsafe(lambda: first.done() or first.set_result(answer))

        if world.strikes("portal answers"):
            reply(world.random.choice(_PORTAL_ANSWERS))
        elif not world.strikes("request lost"):
            for _ in range(1 + world.strikes("request doubled")):
                self.under_way += 1
                world.spawn(partial(self._deliver, host, request, keys, reply))
        is_deaf = world.strikes("send ignores its timeout")
        timed_out = Outcome.no_answer("Timed out.", timed_out=True)
        timer = loop.call_later(timeout + LONGEST_DELAY * is_deaf, reply, timed_out)
        try:
            return await (asyncio.shield(first) if is_deaf else first)
        except asyncio.CancelledError:
            if not is_deaf:
                raise
            return await first
        finally:
            timer.cancel()

    def _deliver(self, host, request, keys, reply):
        world = self._world
        self._travel("request delayed", keys)
        if world.strikes("gateway gives up", *keys):
            reply(Answer(b"", 504))
            world.pause(0, 3)
        if request.path == BATCH_PATH and world.strikes("proxy refuses a batch", *keys):
            answer = Answer(b"", world.random.choice([404, 413, 429, 502]))
        elif not (answer := self._server.over_limit(host)):
            # The server then sees other content under the key: a conflict after a true arrival.
            query = "via=proxy" if world.strikes("proxy changes the query", *keys) else ""
            copy = Request(request.method, request.path, request.headers, request.body, query)
            answer = self._server.answer(copy)
        self.under_way -= 1
        self._travel("answer delayed", keys)
        if answer is not None and not world.strikes("answer lost", *keys):
            world.note("answered", answer.status, *keys)
            reply(answer)
        elif world.random.random() < 0.5:
            reply(Outcome.no_answer("Connection reset."))

    def _travel(self, delay, keys):
        self._world.pause(0.01, LONGEST_DELAY if self._world.strikes(delay, *keys) else 0.2)


def _replies_in(answer, request):
    replies = [(answer.status, answer.headers)]
    if request.path == BATCH_PATH and answer.status == 200 and answer not in _PORTAL_ANSWERS:
        is_packed = answer.headers.get("content-encoding") == "gzip"
        inner = json.loads(gzip.decompress(answer.body) if is_packed else answer.body)["responses"]
        replies = [(each.get("status"), each.get("headers", {})) for each in inner if each]
    elif answer in _PORTAL_ANSWERS:
        replies = [("portal", {})]
    return [(status, int(headers.get("retry-after", 0))) for status, headers in replies]


def _keys_in(request):
    if request.path != BATCH_PATH:
        return [request.key]
    return [entry["key"] for entry in json.loads(gzip.decompress(request.body))["requests"]]
