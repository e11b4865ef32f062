"""Keyed routes for an ASGI app that writes through SQLAlchemy: FastAPI, Starlette, Litestar."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar, cast

from sendonce.protocol.headers import KEY
from sendonce.server import asgi_io, idempotent
from sendonce.server.asgi_io import HungUpError, Message, Receive, Scope, Send
from sendonce.server.batch_asgi import App, AsgiBatches
from sendonce.server.front import COPY_POLL_SECONDS, Front, HeldAnswer, log, response_to, ticket_for
from sendonce.server.idempotent import Ticket
from sendonce.server.messages import RefusalError, Request, Response, no_accounts
from sendonce.server.sqlalchemy.background import HeldTasks
from sendonce.server.sqlalchemy.transaction import KeyedEngine, RequestTransaction

T = TypeVar("T")
_KEY = KEY.encode()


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
        self._front = Front(routes, owner, require_key)
        self._engine = KeyedEngine(engine)
        self._turns = asyncio.Semaphore(self._engine.turns)
        self._one_at_a_time: asyncio.Lock | None = None
        # Threads of our own: the app's may all be waiting for a lock that our commit would free.
        self._threads = ThreadPoolExecutor(self._engine.turns, "sendonce-commit")
        self._owner_of = owner
        self._max_body = max_body
        self._entry: App = AsgiBatches(self._serve) if batches else self._serve

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._entry(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not self._covers(scope):
            return await self.app(scope, receive, send)
        request = asgi_io.request_from(scope)
        request.scope = scope
        exchange = _Exchange(request, scope, receive)
        try:
            request.owner = await self._identify(request)
            request.body = await asgi_io.read_body(request, receive, self._max_body)
            response = await self._respond(ticket_for(request), exchange)
        except HungUpError:
            return None
        except Exception as error:
            response = response_to(error)
        try:
            return await asgi_io.send_response(send, idempotent.with_echo(request, response))
        finally:
            if response.is_success:
                await exchange.tasks.run()

    def _covers(self, scope: Scope) -> bool:
        path = scope["path"].removeprefix(scope.get("root_path", "") + "/").removeprefix("/")
        has_key = any(name == _KEY for name, _ in scope["headers"])
        return self._front.covers(scope["method"], "/" + path, has_key)

    async def _identify(self, request: Request) -> str:
        owner_of: Callable[[Request], Any] = self._owner_of
        if owner_of is no_accounts or inspect.iscoroutinefunction(owner_of):
            owner = owner_of(request)
        else:  # It may wait for a connection that only the loop can free.
            owner = await asyncio.to_thread(owner_of, request)
        owner = await owner if inspect.isawaitable(owner) else owner
        if owner is None:
            raise RefusalError(idempotent.unauthenticated())
        return cast(str, owner)  # `admit` checks it.

    async def _respond(self, ticket: Ticket, exchange: "_Exchange") -> Response:
        since = time.monotonic()
        while not self._front.try_to_enter(ticket, since):
            await asyncio.sleep(COPY_POLL_SECONDS)
        try:
            async with self._turns, self._one_at_a_time or nullcontext():
                return await self._transact(ticket, exchange)
        finally:
            self._front.leave(ticket)

    async def _transact(self, ticket: Ticket, exchange: "_Exchange") -> Response:
        loop_thread = threading.get_ident()

        def before_use() -> None:
            if threading.get_ident() == loop_thread and not self._engine.engine.dialect.is_async:
                self._guard_blocked_loop(transaction)

        transaction = RequestTransaction(self._engine, ticket, before_use)
        try:
            if known := await self._step(transaction.begin):
                return known
            with transaction.loan.offered():
                response = await exchange.answer_of(self.app)
            return await self._step(partial(transaction.finish, response))
        except BaseException as error:
            # After a cancellation, a handler's thread may still be using the connection.
            close = partial(transaction.close, discard=not isinstance(error, Exception))
            if await asyncio.shield(self._step(close)) and isinstance(error, Exception):
                raise RefusalError(idempotent.unavailable()) from error
            raise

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
            log.warning(
                "An async handler uses a blocking engine, so keyed requests now run one at a time. "
                "Make the handler a plain function, or use an async engine."
            )


class _Exchange:
    """Gives the app the body that was read, and holds back its answer."""

    def __init__(self, request: Request, scope: Scope, receive: Receive) -> None:
        self.tasks = HeldTasks()
        self._unread = [request]
        self._scope = scope
        self._receive_more = receive
        self._answer = HeldAnswer()
        self._is_whole = False

    async def answer_of(self, app: App) -> Response:
        """Waits for the app to return: it may commit its session after it has answered."""
        scope = self._scope
        # A retry may accept other encodings, and an extension would send the answer another way.
        scope["headers"] = [each for each in scope["headers"] if each[0] != b"accept-encoding"]
        scope["extensions"] = {k: v for k, v in scope.get("extensions", {}).items() if k == "tls"}
        try:
            with self.tasks.holding():
                await app(scope, self._receive, self._send)
        except Exception:
            if self._is_whole and not self._answer.response().is_success:
                log.exception("A keyed request failed.")  # The app has made its own error page.
            elif not self._answer.is_full:
                raise
        if not self._is_whole and not self._answer.is_full:
            raise RuntimeError("The application returned before its answer was whole.")
        return self._answer.response()

    async def _receive(self) -> Message:
        if self._unread:
            return {"type": "http.request", "body": self._unread.pop().body, "more_body": False}
        return await self._receive_more()

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = message.get("headers", ())
            pairs = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
            self._answer.head = Response(b"", message["status"], pairs)
        elif message["type"] == "http.response.body":
            self._answer.write(message.get("body", b""))
            self._is_whole = not message.get("more_body")
