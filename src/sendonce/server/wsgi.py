"""Keyed routes for a WSGI app that writes through SQLAlchemy, such as Flask."""

import io
import threading
from collections.abc import Callable, Iterable
from contextlib import closing
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from sendonce.server import idempotent, problems, wsgi_io
from sendonce.server.batch_wsgi import WsgiBatches
from sendonce.server.held_answer import HeldAnswer
from sendonce.server.messages import RefusalError, Request, Response, checked_owner
from sendonce.server.routes import KeyedRoutes
from sendonce.server.running_keys import RunningKeys
from sendonce.server.sqlalchemy.transaction import KeyedEngine, RequestTransaction


class IdempotencyMiddleware:
    """On `routes`, all that the app writes through `engine` commits together with the key.

    `owner` checks a request's credentials and gives its account, or None for a 401. A replay never
    reaches the app, so `owner` is its only check. Without accounts, pass `no_accounts`.
    """

    def __init__(
        self,
        app: WSGIApplication,
        engine: object,
        routes: Iterable[str],
        *,
        owner: Callable[[Request], str | None],
        require_key: bool = True,
        max_body: int = idempotent.MAX_BODY_BYTES,
        batches: bool = False,
    ) -> None:
        self.app = app
        self._routes = KeyedRoutes(routes, require_key)
        self._running = RunningKeys()
        self._engine = KeyedEngine(engine)
        self._turns = threading.Semaphore(self._engine.turns)
        self._owner_of = checked_owner(owner)
        self._max_body = max_body
        self._entry: WSGIApplication = WsgiBatches(self._serve) if batches else self._serve

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return self._entry(environ, start_response)

    def _serve(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = wsgi_io.decoded(environ.get("PATH_INFO", ""))
        if not self._routes.covers(
            environ["REQUEST_METHOD"], path, *wsgi_io.key_and_expect_in(environ)
        ):
            return self.app(environ, start_response)
        request = wsgi_io.request_from(environ)
        try:
            self._routes.check(idempotent.method_of(request), path)
            response = self._respond(request, environ)
        except Exception as error:
            response = problems.response_to(error)
        return wsgi_io.send_response(start_response, idempotent.with_echo(request, response))

    def _respond(self, request: Request, environ: WSGIEnvironment) -> Response:
        request.scope = environ | {"wsgi.input": io.BytesIO()}
        request.owner = self._owner_of(request)
        if request.owner is None:
            raise RefusalError(problems.unauthenticated())
        request.body = wsgi_io.read_body(environ, self._max_body)
        ticket = idempotent.ticket_for(request)
        environ["wsgi.input"] = io.BytesIO(request.body)
        environ["CONTENT_LENGTH"] = str(len(request.body))
        environ.pop("HTTP_ACCEPT_ENCODING", None)  # A retry may accept other encodings.
        transaction = RequestTransaction(self._engine, ticket)
        with self._running.alone(ticket), self._turns, closing(transaction):
            if known := transaction.begin():
                return known
            with transaction.loan.offered():
                response = wsgi_io.call_app(self.app, environ, HeldAnswer(cuts_off=True))
            return transaction.finish(response)
