"""Batches for any ASGI app: each request in one passes through the whole app, as if alone."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache
from urllib.parse import quote

from sendonce.protocol.batch import HEADER, MAX_BYTES
from sendonce.protocol.headers import KEY
from sendonce.rules.item import MAX_ANSWER_BYTES
from sendonce.server import asgi_io
from sendonce.server.asgi_io import HungUpError, Message, Receive, Scope, Send
from sendonce.server.batch import BATCH_PATH, Batch, failed
from sendonce.server.messages import RefusalError, Response

log = logging.getLogger("sendonce.server")

App = Callable[[Scope, Receive, Send], Awaitable[None]]
Run = Callable[[Scope, Batch], Awaitable[None]]

LANES_AT_ONCE = 16
_KEY = KEY.encode()


class AsgiBatches:
    """Put it outermost, so that every middleware sees each request.

    `run` is for an app that has a quicker way to the same result.
    """

    def __init__(self, app: App, path: str = BATCH_PATH, *, run: Run | None = None) -> None:
        self.app = app
        self._path = path
        self._run = run or self.replay

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        mounted_at = scope.get("root_path", "")
        is_batch = scope["method"] == "POST" and scope["path"] == mounted_at + self._path

        def send_with_offer(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                headers = list(message.get("headers", ()))
                if is_batch or _KEY in [name.lower() for name, _ in headers]:
                    headers.append(_offer(mounted_at + self._path))
                message = {**message, "headers": headers}
            return send(message)

        if not is_batch:
            return await self.app(scope, receive, send_with_offer)
        outer = asgi_io.request_from(scope)
        try:
            outer.body = await asgi_io.read_body(outer, receive, MAX_BYTES)
            batch = Batch(outer, mounted_at)
            await self._run(scope, batch)
            response = batch.response()
        except HungUpError:
            return None
        except RefusalError as refusal:
            response = refusal.response
        return await asgi_io.send_response(send_with_offer, response)

    async def replay(self, scope: Scope, batch: Batch) -> None:
        """Pass each request through the app."""

        async def run_lanes(lanes: Iterator[list[int]]) -> None:
            for lane in lanes:
                for number in lane:
                    if batch.may_run(number):
                        # A task of its own, or context variables would leak to the next request.
                        alone = asyncio.create_task(self._call_app(scope, batch, number))
                        batch.record(number, await alone)

        lanes = iter(batch.lanes())
        await asyncio.gather(*(run_lanes(lanes) for _ in range(LANES_AT_ONCE)))

    async def _call_app(self, outer: Scope, batch: Batch, number: int) -> Response:
        request = batch.requests[number]
        scope = {
            **outer,
            "method": request.method,
            "path": request.path,
            "raw_path": batch.entries[number].path.partition("?")[0].encode(),
            "query_string": request.query.encode(),
            "headers": [
                (name.encode("latin-1"), value.encode("latin-1"))
                for name, value in request.headers.items()
            ],
            "state": dict(outer.get("state", ())),
            "extensions": {},
        }
        exchange = _Exchange(request.body)
        try:
            await self.app(scope, exchange.receive, exchange.send)
        except Exception:
            log.exception("The application raised on a request in a batch.")
        return exchange.response if exchange.ended.is_set() else failed()


@lru_cache(maxsize=16)
def _offer(path: str) -> tuple[bytes, bytes]:
    return HEADER.encode(), quote(path).encode()


class _Exchange:
    """Plays the ASGI server for one request."""

    def __init__(self, body: bytes) -> None:
        self._unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]
        self.response = Response()
        self.ended = asyncio.Event()

    async def receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self.ended.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = message.get("headers", ())
            pairs = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
            self.response = Response(b"", message["status"], pairs)
        elif message["type"] == "http.response.body":
            if len(self.response.body) <= MAX_ANSWER_BYTES:
                self.response.body += message.get("body", b"")
            if not message.get("more_body"):
                self.ended.set()
