"""Counts and times requests. Litestar's middleware for this would add a fifth to a send."""

import time
from collections.abc import Awaitable, Callable
from functools import cache
from http import HTTPMethod
from typing import Any

from prometheus_client import Histogram

App = Callable[[Any, Any, Any], Awaitable[None]]

_SECONDS = Histogram(
    "dm_request_duration_seconds", "Time until the answer began.", ("method", "route", "status")
)
_series = cache(_SECONDS.labels)


def observe(method: str, route: str, status: int, started: float) -> None:
    """`route` is a pattern, so that no address becomes a label."""
    known = method if method in HTTPMethod.__members__ else "other"
    _series(known, route, status).observe(time.perf_counter() - started)


def measured(app: App) -> App:
    def call(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        started = time.perf_counter()

        def send_and_observe(message: dict[str, Any]) -> Any:
            if message["type"] == "http.response.start":
                route = scope.get("path_template", "unknown")
                observe(scope["method"], route, message["status"], started)
            return send(message)

        return app(scope, receive, send_and_observe)

    return call
