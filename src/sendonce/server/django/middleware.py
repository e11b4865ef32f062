"""The request's transaction is `transaction.atomic`, so every write of the ORM is in it."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, cast

import msgspec
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, RequestDataTooBig
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, UnreadablePostError
from django.urls import Resolver404
from django.utils.module_loading import import_string

from sendonce.db.joined import JoinedTransaction, explaining, join
from sendonce.db.joined_psycopg import join_driver
from sendonce.errors import InvalidInputError, MisuseError
from sendonce.server import idempotent, problems, wsgi_io
from sendonce.server.held_answer import AnswerFullError, HeldAnswer
from sendonce.server.idempotent import Ticket
from sendonce.server.messages import RefusalError, Request, Response, checked_owner, problem
from sendonce.server.routes import KeyedRoutes
from sendonce.server.running_keys import RunningKeys


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    routes: list[str]
    owner: Any
    require_key: bool = True
    database: str = DEFAULT_DB_ALIAS


class IdempotencyMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self._get_response = get_response
        try:
            chosen = msgspec.convert(getattr(settings, "SENDONCE", {}), _Settings)
            owner = import_string(chosen.owner) if isinstance(chosen.owner, str) else chosen.owner
            self._owner_of = checked_owner(owner)
            self._routes = KeyedRoutes(chosen.routes, chosen.require_key)
        except (msgspec.ValidationError, InvalidInputError, ImportError) as error:
            raise ImproperlyConfigured(f"settings.SENDONCE: {error}") from error
        self._running = RunningKeys()
        self._alias = chosen.database

    def __call__(self, native: HttpRequest) -> HttpResponseBase:
        route = native.method or "", native.path_info
        if not self._routes.covers(*route, *wsgi_io.key_and_expect_in(native.META)):
            return self._get_response(native)
        headers = wsgi_io.headers_in(native.META)
        query = native.META.get("QUERY_STRING", "")
        request = Request(native.method or "", native.path, headers, b"", query)
        try:
            self._routes.check(idempotent.method_of(request), native.path_info)
            request.body = _body_of(native)
            request.owner = explaining(self._owner_of, native)
            ticket = idempotent.ticket_for(request)
            with self._running.alone(ticket):
                answer = explaining(self._transact, ticket, native)
        except Resolver404:  # From `api_user`: there is no such view.
            answer = self._get_response(native)
        except Exception as error:
            answer = _native(problems.response_to(error))
        for name, value in idempotent.with_echo(request, Response()).headers:
            answer[name] = value
        return answer

    def _transact(self, ticket: Ticket, native: HttpRequest) -> HttpResponseBase:
        native.META.pop("HTTP_ACCEPT_ENCODING", None)  # A retry may accept other encodings.
        connection = connections[self._alias]
        is_outermost = connection.get_autocommit()  # Not so in a TestCase, for one.
        with transaction.atomic(using=self._alias):
            tx = join_driver(connection.connection, cast(JoinedTransaction, join(connection)))
            if known := idempotent.before(tx, ticket):
                return _native(known)
            answer = self._get_response(native)
            held = _held(answer)
            if held.is_success and connection.needs_rollback:
                raise MisuseError("The view answered 2xx, but its transaction must roll back.")
            with tx.last_writes() if is_outermost else nullcontext():
                response = idempotent.after(tx, ticket, held)
            if not response.is_success:
                transaction.set_rollback(True, using=self._alias)
        if response.status == 500 and connection.connection is None:
            return _native(problems.unavailable())  # Django closed it, as it was found dead.
        if response is not held:
            return _native(response)
        if answer.streaming:
            answer.streaming_content = [held.body]  # type: ignore[attr-defined]
        return answer


def _body_of(native: HttpRequest) -> bytes:
    try:
        body = native.body
    except RequestDataTooBig:
        raise RefusalError(problems.too_large(settings.DATA_UPLOAD_MAX_MEMORY_SIZE)) from None
    except UnreadablePostError:
        raise RefusalError(problems.cut_off()) from None
    declared = str(native.META.get("CONTENT_LENGTH", ""))
    if declared.isdecimal() and len(body) < float(declared):
        raise RefusalError(problems.cut_off())
    if not body and "HTTP_TRANSFER_ENCODING" in native.META:  # Django on WSGI reads it as empty.
        raise RefusalError(problem(411, "length_required", "Send a Content-Length header."))
    return body


def _held(answer: Any) -> Response:
    held = HeldAnswer(cuts_off=True)
    held.head = Response(b"", answer.status_code, answer.items())
    with suppress(AnswerFullError):
        for chunk in answer:
            held.write(chunk)
    return held.response()


def _native(response: Response) -> HttpResponse:
    answer = HttpResponse(response.body, status=response.status)
    del answer["content-type"]
    for name, value in response.headers:
        answer[name] = value
    return answer
