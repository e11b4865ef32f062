"""A short cut for well-formed sends, which are most of the traffic.

They do the same work as on their route, without the framework, which costs more than storing them.
In a batch they also share commits. Anything else, and so every malformed body, takes its route.
"""

import asyncio
import re
import time
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import takewhile
from typing import Any

import msgspec

from sendonce import StoreError
from sendonce.db import CommitUnknownError, Transaction
from sendonce.dm.service.http import caller, metrics
from sendonce.dm.service.http.answer import headers_of, respond
from sendonce.dm.service.http.errors import response_to
from sendonce.dm.service.http.node import Node
from sendonce.dm.service.problems import ProblemError
from sendonce.dm.service.routes.conversations import NewMessage, sending
from sendonce.server import Batch, RefusalError, Request, Response, request_from

ROUTE = "/api/v1/conversations/{address}/messages"
# Each is a subtransaction, and past 64 of those in one transaction all of PostgreSQL slows.
SENDS_A_COMMIT = {"sqlite": 100, "postgresql": 60}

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
        started, request = time.perf_counter(), request_from(scope)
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
                responses = await self._run_in_order([jobs[n] for n in self._together(batch, lane)])
                for number, response in zip(lane, responses, strict=False):
                    headers = headers_of(batch.requests[number], response)
                    batch.record(number, Response(response.body, response.status, headers))
                    metrics.observe("POST", ROUTE, response.status, started)
                lane = lane[len(responses) :]

        for error in await asyncio.gather(*map(run_lane, batch.lanes()), return_exceptions=True):
            if error:
                raise error
        return True

    def _together(self, batch: Batch, lane: list[int]) -> Iterable[int]:
        """The sends at the head of a lane that may share a commit."""
        engine = self._node.database.engine
        head = lane[: SENDS_A_COMMIT[engine]]
        if engine == "sqlite":
            return head
        # A second conversation would lock its accounts out of order, and could deadlock.
        return takewhile(lambda n: batch.requests[n].path == batch.requests[head[0]].path, head)

    def _job(self, request: Request) -> Job | None:
        path = _PATH.fullmatch(request.path)
        if request.method != "POST" or path is None:
            return None
        try:
            work = sending(request, path[1], _decode(request.body))
            return caller.signed_in(request, work, self._node.writes)
        except (ValueError, ArithmeticError, RecursionError, ProblemError):
            return None

    async def _run_in_order(self, jobs: list[Job]) -> list[Response]:
        """In one transaction, up to the first that is refused."""

        def run(tx: Transaction) -> list[Response]:
            responses = []
            for job in jobs:
                try:
                    responses.append(job(tx))
                except StoreError:
                    raise  # The whole transaction may be lost.
                except Exception as error:  # `handle_idempotent` has undone this one's writes.
                    responses.append(response_to(error))
                if not responses[-1].is_success:
                    break
            return responses

        try:
            return await self._node.write(run)
        except Exception as error:
            if len(jobs) > 1 and isinstance(error, CommitUnknownError):
                # The batch fails as a whole, since none of these may be called "not run".
                raise RefusalError(response_to(error)) from error
            return [response_to(error)]
