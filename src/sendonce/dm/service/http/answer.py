"""Sending the library's `Response`, which may be a stored one."""

from collections.abc import Mapping
from typing import Any, TypeVar

import litestar

from sendonce.dm.service.content import encode_json
from sendonce.server import Request, Response

T = TypeVar("T")

KEY = "idempotency-key"
_ALWAYS = {"x-content-type-options": "nosniff", "cache-control": "no-store"}


def as_json(value: object, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    if value is None:
        return Response(b"", 204, headers)
    return Response(encode_json(value), status, {"content-type": "application/json", **headers})


def headers_of(request: Request, response: Response) -> dict[str, str]:
    headers = _ALWAYS | dict(response.headers)
    if response.status not in (204, 304):
        headers["content-length"] = str(len(response.body))
    # Refusals too: the echo is how an outbox tells our answer from a captive portal's.
    if KEY not in headers and request.key:
        headers[KEY] = request.headers[KEY].strip()
    return headers


async def respond(request: Request, response: Response, send: Any) -> None:
    pairs = headers_of(request, response).items()
    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": False})


class Answer(litestar.Response[T]):
    """What a route returns. `T` is what the body holds, for the OpenAPI document."""

    def __init__(self, response: Response) -> None:
        super().__init__(None, status_code=response.status)  # type: ignore[arg-type]
        self._response = response

    def to_asgi_response(self, app: object, request: Any, **_: Any) -> Any:
        return lambda scope, receive, send: respond(request.plain, self._response, send)
