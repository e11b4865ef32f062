"""A fast path for well-formed sends, which are most of the traffic.

They do the same work as on their route, without the framework, which costs more than storing them.
In a batch they also share commits. Anything else, and so every malformed body, takes its route.
"""

import re
import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from sendonce import StoreError
from sendonce.db import Transaction
from sendonce.dm.contract import API_PATH
from sendonce.dm.service.http import caller, metrics
from sendonce.dm.service.http.answer import with_standard_headers
from sendonce.dm.service.http.errors import response_to
from sendonce.dm.service.http.node import Node
from sendonce.dm.service.problems import ProblemError
from sendonce.dm.service.routes.conversations import NewMessage, send_work
from sendonce.server import (
    Batch,
    RefusalError,
    Request,
    Response,
    read_body,
    request_from,
    send_response,
)

ROUTE = API_PATH + "/conversations/{address}/messages"

_PATH = re.compile(ROUTE.format(address="([^/]+)"))
_SMALL = re.compile("[0-9]{1,4}")  # A Content-Length that needs no check against the limit.
_decode = msgspec.json.Decoder(NewMessage, float_hook=Decimal).decode

Job = Callable[[Transaction], Response]


class FastPath:
    def __init__(self, app: metrics.App, node: Node) -> None:
        self._app = app
        self._node = node

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope.get("method") != "POST" or not _PATH.fullmatch(scope["path"]):
            return await self._app(scope, receive, send)
        started, request = time.perf_counter(), request_from(scope)
        if not _SMALL.fullmatch(request.headers.get("content-length", "")):
            return await self._app(scope, receive, send)
        try:
            request.body = await read_body(request, receive, 10_000)
        except RefusalError as refusal:
            return await send_response(send, with_standard_headers(request, refusal.response))
        if job := self._job(request):
            return await respond(self._node, request, job, send, ROUTE, started)
        unread = [{"type": "http.request", "body": request.body}]

        async def receive_again() -> Any:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send)

    async def run_batch(self, batch: Batch) -> bool:
        """False, with nothing run, unless it is all sends."""
        started, jobs = time.perf_counter(), list(filter(None, map(self._job, batch.requests)))
        if len(jobs) < len(batch.requests):
            return False
        statuses: dict[int, int] = {}

        def answer(tx: Transaction, number: int) -> Response:
            response = with_standard_headers(batch.requests[number], _run(jobs[number], tx))
            statuses[number] = response.status
            return response

        # On PostgreSQL a second conversation would lock its accounts out of order.
        database = self._node.database
        try:
            await batch.run_on(database, answer, apart_by_path=database.engine == "postgresql")
        finally:
            self._node.watcher.notify()
        for status in statuses.values():
            metrics.observe("POST", ROUTE, status, started)
        return True

    def _job(self, request: Request) -> Job | None:
        path = _PATH.fullmatch(request.path)
        if request.method != "POST" or path is None:
            return None
        try:
            work = send_work(self._node, request, path[1], _decode(request.body))
            return caller.signed_in(request, work, self._node.writes)
        except (ValueError, ArithmeticError, RecursionError, ProblemError):
            return None


async def respond(
    node: Node, request: Request, job: Job, send: Any, route: str, started: float
) -> None:
    """Run `job` and send its answer, as the framework would for `route`."""
    try:
        response = await node.write(job)
    except Exception as error:
        response = response_to(error)
    metrics.observe(request.method, route, response.status, started)
    await send_response(send, with_standard_headers(request, response))


def _run(job: Job, tx: Transaction) -> Response:
    try:
        return job(tx)
    except StoreError:
        raise  # The whole transaction may be lost.
    except Exception as error:  # `handle_idempotent` has undone this one's writes.
        return response_to(error)
