"""Requests and answers in ASGI's terms: from a server, to it, and to and from an app."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

from sendonce.errors import MisuseError
from sendonce.logs import log_failure
from sendonce.server.held_answer import HeldAnswer
from sendonce.server.messages import RefusalError, Request, Response
from sendonce.server.problems import too_large

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


class HungUpError(Exception):
    """The client left before its body was whole."""


class RaisedAfterAnswerError(Exception):
    """An app raised its `__cause__` when its answer was already whole."""

    def __init__(self, response: Response) -> None:
        super().__init__(response.status)
        self.response = response

    def logged_response(self) -> Response:
        log_failure("sendonce.server", "A request failed", self.__cause__ or self)
        return self.response


def request_from(scope: Mapping[str, Any]) -> Request:
    """The request of an ASGI scope, without its body."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        joint = "; " if name == "cookie" else ", "
        headers[name] = headers[name] + joint + value if name in headers else value
    return Request(
        scope["method"], scope["path"], headers, b"", scope["query_string"].decode("latin-1")
    )


async def read_body(request: Request, receive: Receive, limit: int) -> bytes:
    """Raises `RefusalError` as soon as it is known to be over the limit."""
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise RefusalError(too_large(limit))
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HungUpError
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > limit:
            raise RefusalError(too_large(limit))
        if not message.get("more_body"):
            return b"".join(chunks)


async def send_response(send: Send, response: Response) -> None:
    headers = [
        (name.encode("latin-1"), value.encode("latin-1"))
        for name, value in response.headers
        if name != "content-length"
    ]
    body = b"" if response.status in (204, 304) else response.body
    if response.status not in (204, 304):
        headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    await send({"type": "http.response.body", "body": body, "more_body": False})


async def call_app(
    app: App, scope: Scope, body: bytes, answer: HeldAnswer, receive_more: Receive | None = None
) -> Response:
    """Give an app a body that was read, and gather its answer in `answer`.

    It waits for the app to return, as that may commit its session after it has answered. Without
    `receive_more`, the app hears of a hang-up once its answer is whole.
    """
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]
    whole = asyncio.Event()

    async def receive() -> Message:
        if unread:
            return unread.pop()
        if receive_more:
            return await receive_more()
        await whole.wait()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = message.get("headers", ())
            pairs = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
            answer.head = Response(b"", message["status"], pairs)
        elif message["type"] == "http.response.body":
            answer.write(message.get("body", b""))
            if not message.get("more_body"):
                whole.set()

    try:
        await app(scope, receive, send)
    except Exception as error:
        if whole.is_set():
            raise RaisedAfterAnswerError(answer.response()) from error
        if not answer.was_cut_off:
            raise
    if not whole.is_set() and not answer.was_cut_off:
        raise MisuseError("The application returned before its answer was whole.")
    return answer.response()
