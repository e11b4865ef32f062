"""Reading a request from an ASGI server, and writing a response to it."""

from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

from sendonce.server.idempotent import too_large
from sendonce.server.messages import RefusalError, Request, Response

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class HungUpError(Exception):
    """The client left before its body was whole."""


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
    await send({"type": "http.response.body", "body": body})
