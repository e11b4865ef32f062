"""A whole ASGI app for keyed writes, on a `sendonce.db` database."""

import inspect
from collections.abc import Awaitable, Callable, Mapping

from sendonce.db import Database, Transaction, connect
from sendonce.db.opening import Location
from sendonce.errors import InvalidInputError, StoreError
from sendonce.server import asgi_io, idempotent, problems, records
from sendonce.server.asgi_io import HungUpError, Receive, Scope, Send
from sendonce.server.batch import Batch
from sendonce.server.batch_asgi import AsgiBatches
from sendonce.server.idempotent import Handler, Ticket
from sendonce.server.messages import RefusalError, Request, Response, checked_owner, problem
from sendonce.server.routes import Routes
from sendonce.server.running_keys import RunningKeys

OwnerOf = Callable[[Request], Awaitable[str | None] | str | None]
_Work = Callable[[Transaction], Response]


class Receiver:
    """`routes` maps "POST /path" to `handler(tx, request)`. Requests that arrive together share a
    commit, so a handler is a plain function that does its work in `tx` and does not dawdle.

    `owner` gives the account of a request's credentials, or None for a 401. It runs on the event
    loop before the body is read, and may be async. Without accounts, pass `no_accounts`.
    """

    def __init__(
        self,
        database: Location | Database,
        routes: Mapping[str, Handler],
        *,
        owner: OwnerOf,
        max_body: int = idempotent.MAX_BODY_BYTES,
        batches: bool = True,
    ) -> None:
        for route, handler in routes.items():
            if not callable(handler) or inspect.iscoroutinefunction(handler):
                raise InvalidInputError(
                    f"The handler of {route} must be a plain function, not async."
                )
        self._routes = Routes(routes)
        self._owner_of = checked_owner(owner)
        self._max_body = max_body
        self._running = RunningKeys()
        self.database = connect(database)
        records.create_tables(self.database)
        self._app = AsgiBatches(self._serve, run=self._run_batch) if batches else self._serve

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})
        if scope["type"] != "http":
            return
        request = asgi_io.request_from(scope)
        try:
            handler = await self._identify(request, scope.get("root_path", ""))
            request.body = await asgi_io.read_body(request, receive, self._max_body)
            response = await self._respond(request, handler)
        except HungUpError:
            return
        except Exception as error:
            response = problems.response_to(error)
        await asgi_io.send_response(send, idempotent.with_echo(request, response))

    async def _identify(self, request: Request, mounted_at: str) -> Handler:
        """Find the request's route and its account."""
        path = request.path.removeprefix(mounted_at)
        found = self._routes.match(idempotent.method_of(request), path)
        if found is None:
            raise RefusalError(_no_route(path, self._routes.methods_for(path)))
        handler, request.params = found
        owner = self._owner_of(request)
        if not isinstance(owner, str) and isinstance(owner, Awaitable):
            owner = await owner
        request.owner = owner
        if request.owner is None:
            raise RefusalError(problems.unauthenticated())
        return handler

    async def _respond(self, request: Request, handler: Handler) -> Response:
        ticket, work = _admitted(request, handler)
        await self._running.enter(ticket)
        try:
            return await self.database.transact_async(work)
        finally:
            self._running.leave(ticket)

    async def _run_batch(self, scope: Scope, batch: Batch) -> None:
        """The same steps as for lone requests, with one hop off the loop for many."""
        works: list[_Work | Response] = []
        for request in batch.requests:
            try:
                handler = await self._identify(request, scope.get("root_path", ""))
                if len(request.body) > self._max_body:
                    raise RefusalError(problems.too_large(self._max_body))
                works.append(_admitted(request, handler)[1])
            except Exception as error:
                works.append(problems.response_to(error))

        def respond(tx: Transaction, number: int) -> Response:
            work = works[number]
            response = work if isinstance(work, Response) else _run_apart(tx, work)
            return idempotent.with_echo(batch.requests[number], response)

        await batch.run_on(self.database, respond)


def _admitted(request: Request, handler: Handler) -> tuple[Ticket, _Work]:
    ticket = idempotent.ticket_for(request)
    return ticket, lambda tx: idempotent.run(tx, ticket, request, handler)


def _run_apart(tx: Transaction, work: _Work) -> Response:
    try:
        with tx.savepoint():
            return work(tx)
    except StoreError:
        raise  # The whole transaction may be lost.
    except Exception as error:
        return problems.response_to(error)


def _no_route(path: str, allowed: list[str]) -> Response:
    if not allowed:
        return problem(404, "not_found", f"This server has no route for {path:.200}.")
    response = problem(405, "method_not_allowed", f"This path takes {', '.join(allowed)}.")
    response.headers.append(("allow", ", ".join(allowed)))
    return response
