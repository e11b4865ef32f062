"""What every middleware does the same way: choosing requests, and holding back their answers."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from sendonce.errors import InvalidInputError, StoreError
from sendonce.protocol import headers as wire
from sendonce.server import idempotent
from sendonce.server.idempotent import Ticket
from sendonce.server.messages import RefusalError, Request, Response, problem
from sendonce.server.routes import Routes

log = logging.getLogger("sendonce.server")

COPY_POLL_SECONDS = 0.01


class Front:
    def __init__(self, routes: Iterable[str], owner: Callable[..., object], require_key: bool):
        if isinstance(routes, str) or not (listed := dict.fromkeys(routes)):
            raise InvalidInputError('routes is a list such as ["POST /sales", "PUT /notes/{id}"].')
        if not callable(owner):
            raise InvalidInputError("owner must be a function of the request, or no_accounts.")
        self._routes = Routes(listed)
        self._require_key = require_key
        self._running: set[tuple[str, str]] = set()
        self._entering = threading.Lock()

    def covers(self, method: str, path: str, has_key: bool) -> bool:
        """Also with or without a last slash, since some apps give both to one handler."""
        twin = path.removesuffix("/") if path.endswith("/") else path + "/"
        method = method.upper()
        is_listed = self._routes.match(method, path) or self._routes.match(method, twin)
        return bool(is_listed) and (has_key or self._require_key)

    def try_to_enter(self, ticket: Ticket, since: float) -> bool:
        """False while a copy runs in this process. Waiting here, it holds no connection."""
        with self._entering:
            if (ticket.owner, ticket.key) not in self._running:
                self._running.add((ticket.owner, ticket.key))
                return True
        if time.monotonic() - since > idempotent.IN_PROGRESS_WAIT_SECONDS:
            raise RefusalError(idempotent.in_progress())
        return False

    def leave(self, ticket: Ticket) -> None:
        self._running.remove((ticket.owner, ticket.key))

    @contextmanager
    def alone(self, ticket: Ticket) -> Iterator[None]:
        since = time.monotonic()
        while not self.try_to_enter(ticket, since):
            time.sleep(COPY_POLL_SECONDS)
        try:
            yield
        finally:
            self.leave(ticket)


def ticket_for(request: Request) -> Ticket:
    """Raises `RefusalError` for a request that has no key, or may not run."""
    ticket = idempotent.admit(request)
    if not isinstance(ticket, Ticket):
        assert ticket is not None
        raise RefusalError(ticket)
    return ticket


class HeldAnswer:
    """An app's answer, kept back until the commit."""

    def __init__(self) -> None:
        self.head: Response | None = None
        self._body = bytearray()

    def write(self, chunk: bytes) -> None:
        """Raises once there is too much, which also ends an endless stream."""
        self._body += chunk
        if self.is_full:
            raise AnswerFullError

    @property
    def is_full(self) -> bool:
        return len(self._body) > idempotent.MAX_STORED_ANSWER_BYTES

    def response(self) -> Response:
        if self.head is None:
            raise RuntimeError("The application returned without an answer.")
        headers = [header for header in self.head.headers if header[0] != wire.KEY]
        return Response(bytes(self._body), self.head.status, headers)


class AnswerFullError(OSError):
    """To an app it looks as if the client had left."""


def response_to(error: Exception) -> Response:
    if isinstance(error, RefusalError):
        return error.response
    if isinstance(error, StoreError):
        log.error("%s", error)
        return idempotent.unavailable()
    log.error("A keyed request failed.", exc_info=error)
    return problem(500, "internal_error", "The server failed. Send it again, with the same key.")
