"""From the library's `Response`, which may be a stored one, to Litestar's."""

from collections.abc import Mapping
from typing import Any, TypeVar

import litestar
from litestar.types import Receive, Scope, Send

from sendonce.dm.service.content import encode_json
from sendonce.server import Response

T = TypeVar("T")

KEY = "idempotency-key"
_ALWAYS = {"x-content-type-options": "nosniff", "cache-control": "no-store"}


def as_json(value: object, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    if value is None:
        return Response(b"", 204, headers)
    return Response(encode_json(value), status, {"content-type": "application/json", **headers})


class Answer(litestar.Response[T]):
    """`T` is what the body holds, for the OpenAPI document."""

    def __init__(self, response: Response) -> None:
        super().__init__(None, status_code=response.status)  # type: ignore[arg-type]
        self._response = response

    def to_asgi_response(self, app: object, request: Any, **_: Any) -> Any:
        status, body = self._response.status, self._response.body
        headers = _ALWAYS | dict(self._response.headers)
        if status not in (204, 304):
            headers["content-length"] = str(len(body))
        # Refusals too: the echo is how an outbox tells our answer from a captive portal's.
        if KEY not in headers and request.plain.key:
            headers[KEY] = request.plain.headers[KEY].strip()
        raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            await send({"type": "http.response.start", "status": status, "headers": raw})
            await send({"type": "http.response.body", "body": body, "more_body": False})

        return respond
