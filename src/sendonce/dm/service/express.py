"""A short cut for well-formed sends, which are most of the traffic.

They do the same work as on their route, without the framework, which costs more than storing them.
In a batch they also share commits. Anything else, and so every malformed body, takes its route.
"""

import asyncio
import re
import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from sendonce.db import Transaction
from sendonce.dm.service.http import caller, metrics
from sendonce.dm.service.http.answer import headers_of, respond
from sendonce.dm.service.http.errors import response_to
from sendonce.dm.service.http.node import Node
from sendonce.dm.service.problems import ProblemError
from sendonce.dm.service.routes.conversations import NewMessage, sending
from sendonce.server import Batch, Request, Response

ROUTE = "/api/v1/conversations/{address}/messages"
# Each holds a lock until the commit, and PostgreSQL has room for some thousands.
SENDS_A_COMMIT = 100

_PATH = re.compile(ROUTE.format(address="([^/]+)"))
_SMALL = re.compile("[0-9]{1,4}")  # A Content-Length that needs no check against the limit.
_decode = msgspec.json.Decoder(NewMessage, float_hook=Decimal).decode

Job = Callable[[Transaction], Response]


class Express:
    def __init__(self, app: metrics.App, node: Node) -> None:
        self._app = app
        self._node = node

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope.get("method") != "POST" or not _PATH.fullmatch(scope["path"]):
            return await self._app(scope, receive, send)
        started, request = time.perf_counter(), caller.request_from(scope)
        if not _SMALL.fullmatch(request.headers.get("content-length", "")):
            return await self._app(scope, receive, send)
        unread = [await receive()]
        request.body = b"" if unread[0].get("more_body") else unread[0].get("body", b"")
        if job := self._job(request):
            (response,) = await self._run_in_order([job])
            metrics.observe("POST", ROUTE, response.status, started)
            return await respond(request, response, send)

        async def receive_again() -> Any:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send)

    async def run_batch(self, batch: Batch) -> bool:
        """False, with nothing run, unless it is all sends."""
        started, jobs = time.perf_counter(), list(filter(None, map(self._job, batch.requests)))
        if len(jobs) < len(batch.requests):
            return False

        async def run_lane(lane: list[int]) -> None:
            while lane and batch.may_run(lane[0]):
                responses = await self._run_in_order([jobs[n] for n in lane[:SENDS_A_COMMIT]])
                for number, response in zip(lane, responses, strict=False):
                    headers = headers_of(batch.requests[number], response)
                    batch.record(number, Response(response.body, response.status, headers))
                    metrics.observe("POST", ROUTE, response.status, started)
                lane = lane[len(responses) :]

        await asyncio.gather(*map(run_lane, batch.lanes()))
        return True

    def _job(self, request: Request) -> Job | None:
        path = _PATH.fullmatch(request.path)
        if request.method != "POST" or path is None:
            return None
        try:
            work = sending(request, path[1], _decode(request.body))
            return caller.signed_in(self._node, request, work)
        except (ValueError, ArithmeticError, RecursionError, ProblemError):
            return None

    async def _run_in_order(self, jobs: list[Job]) -> list[Response]:
        """In one transaction, up to the first that is refused."""

        def run(tx: Transaction) -> list[Response]:
            responses = []
            for job in jobs:
                try:
                    responses.append(job(tx))
                except ProblemError as refusal:  # `handle_idempotent` has undone its writes.
                    responses.append(response_to(refusal))
                if not responses[-1].is_success:
                    break
            return responses

        try:
            return await self._node.write(run)
        except Exception as error:
            return [response_to(error)]
