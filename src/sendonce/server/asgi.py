"""Keyed routes for an ASGI app that writes through SQLAlchemy: FastAPI, Starlette, Litestar."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar, cast

from sendonce.protocol.headers import EXPECT, KEY
from sendonce.server import asgi_io, idempotent, problems
from sendonce.server.asgi_io import (
    App,
    HungUpError,
    RaisedAfterAnswerError,
    Receive,
    Scope,
    Send,
)
from sendonce.server.batch_asgi import AsgiBatches
from sendonce.server.held_answer import HeldAnswer
from sendonce.server.idempotent import Ticket
from sendonce.server.messages import RefusalError, Request, Response, checked_owner, no_accounts
from sendonce.server.routes import KeyedRoutes
from sendonce.server.running_keys import RunningKeys
from sendonce.server.sqlalchemy.background import HeldTasks
from sendonce.server.sqlalchemy.transaction import KeyedEngine, RequestTransaction

T = TypeVar("T")
_Call = Callable[[], Awaitable[Response]]
_KEY, _EXPECT = KEY.encode(), EXPECT.encode()


class IdempotencyMiddleware:
    """On `routes`, all that the app writes through `engine` commits together with the key.

    `owner` checks a request's credentials and gives its account, or None for a 401. A replay never
    reaches the app, so `owner` is its only check. It may be async. Without accounts, pass
    `no_accounts`.
    """

    def __init__(
        self,
        app: App,
        engine: object,
        routes: Iterable[str],
        *,
        owner: Callable[[Request], Awaitable[str | None] | str | None],
        require_key: bool = True,
        max_body: int = idempotent.MAX_BODY_BYTES,
        batches: bool = False,
    ) -> None:
        self.app = app
        self._routes = KeyedRoutes(routes, require_key)
        self._running = RunningKeys()
        self._engine = KeyedEngine(engine)
        self._turns = asyncio.Semaphore(self._engine.turns)
        self._one_at_a_time: asyncio.Lock | None = None
        # Threads of our own: the app's may all be waiting for a lock that our commit would free.
        self._threads = ThreadPoolExecutor(self._engine.turns, "sendonce-commit")
        self._owner_of = checked_owner(owner)
        self._max_body = max_body
        self._entry: App = AsgiBatches(self._serve) if batches else self._serve

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._entry(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not self._covers(scope):
            return await self.app(scope, receive, send)
        request = asgi_io.request_from(scope)
        request.scope = scope
        tasks = HeldTasks()
        try:
            self._routes.check(idempotent.method_of(request), _path_in_app(scope))
            request.owner = await self._identify(request)
            request.body = await asgi_io.read_body(request, receive, self._max_body)
            call = partial(self._call_app, scope, request.body, receive, tasks)
            response = await self._respond(idempotent.ticket_for(request), call)
        except HungUpError:
            return None
        except Exception as error:
            response = problems.response_to(error)
        try:
            return await asgi_io.send_response(send, idempotent.with_echo(request, response))
        finally:
            if response.is_success:
                await tasks.run()

    def _covers(self, scope: Scope) -> bool:
        names = {name for name, _ in scope["headers"]}
        path = _path_in_app(scope)
        return self._routes.covers(scope["method"], path, _KEY in names, _EXPECT in names)

    async def _identify(self, request: Request) -> str:
        owner_of: Callable[[Request], Any] = self._owner_of
        if owner_of is no_accounts or inspect.iscoroutinefunction(owner_of):
            owner = owner_of(request)
        else:  # It may wait for a connection that only the loop can free.
            owner = await asyncio.to_thread(owner_of, request)
        owner = await owner if inspect.isawaitable(owner) else owner
        if owner is None:
            raise RefusalError(problems.unauthenticated())
        return cast(str, owner)  # `admit` checks it.

    async def _respond(self, ticket: Ticket, call: _Call) -> Response:
        await self._running.enter(ticket)
        try:
            async with self._turns, self._one_at_a_time or nullcontext():
                return await self._transact(ticket, call)
        finally:
            self._running.leave(ticket)

    async def _transact(self, ticket: Ticket, call: _Call) -> Response:
        loop_thread = threading.get_ident()

        def before_use() -> None:
            if threading.get_ident() == loop_thread and not self._engine.engine.dialect.is_async:
                self._guard_blocked_loop(transaction)

        transaction = RequestTransaction(self._engine, ticket, before_use)
        try:
            if known := await self._step(transaction.begin):
                return known
            with transaction.loan.offered():
                response = await call()
            return await self._step(partial(transaction.finish, response))
        except BaseException as error:
            # After a cancellation, a handler's thread may still be using the connection.
            close = partial(transaction.close, discard=not isinstance(error, Exception))
            if await asyncio.shield(self._step(close)) and isinstance(error, Exception):
                raise RefusalError(problems.unavailable()) from error
            raise

    async def _call_app(
        self, scope: Scope, body: bytes, receive: Receive, tasks: HeldTasks
    ) -> Response:
        # A retry may accept other encodings, and an extension would send the answer another way.
        scope["headers"] = [each for each in scope["headers"] if each[0] != b"accept-encoding"]
        scope["extensions"] = {k: v for k, v in scope.get("extensions", {}).items() if k == "tls"}
        try:
            with tasks.holding():
                answer = HeldAnswer(cuts_off=True)
                return await asgi_io.call_app(self.app, scope, body, answer, receive)
        except RaisedAfterAnswerError as late:
            if late.response.is_success:  # Its commit may be what failed.
                raise late.__cause__ or late from None
            return late.logged_response()  # The app has made its own error page.

    def _step(self, step: Callable[[], T]) -> Awaitable[T]:
        if self._engine.engine.dialect.is_async:
            from sqlalchemy.util import greenlet_spawn

            return greenlet_spawn(step)
        return asyncio.get_running_loop().run_in_executor(self._threads, step)

    def _guard_blocked_loop(self, transaction: RequestTransaction) -> None:
        """A handler that blocks the loop could wait for a lock whose holder needs the loop."""
        if transaction.tx.engine != "postgresql":
            return
        transaction.tx.execute("SET LOCAL lock_timeout = '1s'")
        transaction.tx.execute("SET LOCAL idle_in_transaction_session_timeout = '30s'")
        if self._one_at_a_time is None:
            self._one_at_a_time = asyncio.Lock()
            logging.getLogger("sendonce.server").warning(
                "An async handler uses a blocking engine, so keyed requests now run one at a time. "
                "Make the handler a plain function, or use an async engine."
            )


def _path_in_app(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", "") + "/")
    return "/" + path.removeprefix("/")
