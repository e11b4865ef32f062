"""The key logic. Every front calls these steps, and supplies only a transaction.

`admit` needs no database. `before` and `after` run around the handler, in its transaction.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from sendonce.db import Transaction
from sendonce.errors import InvalidInputError, MisuseError
from sendonce.protocol import headers as wire
from sendonce.protocol import withdrawal
from sendonce.protocol.fingerprint import fingerprint
from sendonce.server import problems, records
from sendonce.server.messages import RefusalError, Request, Response, problem

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_STORED_ANSWER_BYTES = 1024 * 1024
# How long a copy of a request waits for the one that is running.
IN_PROGRESS_WAIT_SECONDS = 2.0

Handler = Callable[[Transaction, Request], object]


class Ticket(NamedTuple):
    """A request that has passed the checks."""

    owner: str
    key: str
    fingerprint: bytes  # `records.WITHDRAWN` for a withdrawal.


def handle_idempotent(
    tx: Transaction, request: Request, handler: Handler, require_key: bool = True
) -> Response:
    """Run `handler(tx, request)` unless this key has run before. Send the answer after the commit.

    The handler returns a `Response`, or a value to be sent as JSON. Unless that is a 2xx, its
    writes are undone and the key stays free. If it raises, the same holds and so does this.
    """
    ticket = admit(request, require_key)
    if isinstance(ticket, Response):
        return with_echo(request, ticket)
    try:
        with tx.savepoint():
            return with_echo(request, run(tx, ticket, request, handler))
    except RefusalError as refusal:
        return with_echo(request, refusal.response)


def run(tx: Transaction, ticket: Ticket | None, request: Request, handler: Handler) -> Response:
    """Both steps around a handler. Raises `RefusalError` if its writes must be undone."""
    if ticket and (known := before(tx, ticket)):
        return known
    try:
        returned = handler(tx, request)
    except RefusalError as refusal:
        raise RefusalError(_as_refusal(refusal.response)) from None
    response = returned if isinstance(returned, Response) else _as_response(returned)
    for header in response.headers:
        _check_header(*header)
    response = after(tx, ticket, response) if ticket else _as_refusal(response)
    if not response.is_success:
        raise RefusalError(response)
    return response


def admit(request: Request, require_key: bool = True) -> Ticket | Response | None:
    """A ticket; or the refusal; or None for a request that has no key and needs none."""
    owner = request.owner
    if owner is None:
        return problems.unauthenticated()
    if not isinstance(owner, str):
        raise MisuseError(f"An owner is a string, such as str(user.id); got {type(owner)}.")
    named = request.headers.get(wire.OWNER)
    # A server without accounts has no account that could be the wrong one.
    if named is not None and owner != "" and unquote(named) != owner:
        detail = "This request was written under another account. Sign in as that one."
        return problem(401, "wrong_owner", detail)
    if wire.KEY not in request.headers:
        detail = "Send an Idempotency-Key header, such as a UUID, and keep it on every retry."
        return problem(400, "key_required", detail) if require_key else None
    if asked := withdrawal.parse_request(request.method, request.headers):
        return Ticket(owner, asked[1], records.WITHDRAWN)
    key = request.key
    if key is None:
        detail = (
            f"Send one Idempotency-Key of 1 to {wire.MAX_KEY_LENGTH} visible ASCII characters, "
            "without spaces, backslashes or inner quotes."
        )
        return problem(400, "invalid_key", detail)
    try:
        return Ticket(
            owner,
            key,
            fingerprint(request.method, request.path, request.query, request.headers, request.body),
        )
    except InvalidInputError as error:
        return problem(400, "invalid_body", str(error))


def ticket_for(request: Request) -> Ticket:
    """Raises `RefusalError` for a request that has no key, or may not run."""
    ticket = admit(request)
    if not isinstance(ticket, Ticket):
        assert ticket is not None
        raise RefusalError(ticket)
    return ticket


def before(tx: Transaction, ticket: Ticket) -> Response | None:
    """Take the key for this transaction. Returns the answer if the handler must not run."""
    lock = f"key {ticket.key} {ticket.owner}"
    is_withdrawal = ticket.fingerprint == records.WITHDRAWN
    if tx.engine == "postgresql" and not is_withdrawal and records.reserve(tx, *ticket, lock):
        return None
    if not tx.lock(lock, IN_PROGRESS_WAIT_SECONDS):
        return problems.in_progress()
    record = records.find(tx, ticket.owner, ticket.key)
    if is_withdrawal:
        return _withdraw(tx, ticket, record)
    if record is None:
        return None
    if record.fingerprint == records.WITHDRAWN:
        return problem(410, withdrawal.KEY_WITHDRAWN, "This request was withdrawn.")
    if record.fingerprint != ticket.fingerprint:
        detail = "This key was used for a different request. Use a new key for a new request."
        return problem(422, "key_conflict", detail)
    if record.answer is None:
        return problem(410, "gone", "This request was carried out, and its result since deleted.")
    record.answer.headers.append((wire.REPLAYED, "true"))
    return record.answer


def _withdraw(tx: Transaction, ticket: Ticket, record: records.Record | None) -> Response:
    if record is None:
        records.withdraw(tx, ticket.owner, ticket.key)
    if record is None or record.fingerprint == records.WITHDRAWN:
        return Response(b"", 200, {wire.KEY: withdrawal.proof("withdrawn", ticket.key)})
    answer = record.answer or problem(410, "gone", "This request was carried out.")
    answer.headers = [header for header in answer.headers if header[0] != wire.KEY]
    answer.headers.append((wire.REPLAYED, "true"))
    answer.headers.append((wire.KEY, withdrawal.proof("recorded", ticket.key)))
    return answer


def method_of(request: Request) -> str:
    """The method to find a route by: for a withdrawal, that of its item."""
    asked = withdrawal.parse_request(request.method, request.headers)
    return asked[0] if asked else request.method


def after(tx: Transaction, ticket: Ticket, response: Response) -> Response:
    """Record a success. Returns the answer to send: unless it is a 2xx, roll everything back."""
    if response.status in (301, 302, 303):
        detail = (
            f"The handler answered {response.status}, which a client could take for success, "
            "so nothing was stored. A keyed route must answer 2xx when it succeeds."
        )
        return problem(500, "redirect_not_allowed", detail)
    if not response.is_success:
        return _as_refusal(response)
    if len(response.body) > MAX_STORED_ANSWER_BYTES:
        detail = f"The answer is over {MAX_STORED_ANSWER_BYTES} bytes, so nothing was stored."
        return problem(413, "answer_too_large", detail)
    records.insert(tx, ticket.owner, ticket.key, ticket.fingerprint, response)
    return response


def with_echo(request: Request, response: Response) -> Response:
    """The echo is how a client tells our answer from a captive portal's."""
    if request.key is None:
        return response
    echoed = Response(response.body, response.status)  # A handler may share one among requests.
    echoed.headers = [header for header in response.headers if header[0] != wire.KEY]
    echoed.headers.append((wire.KEY, request.headers[wire.KEY].strip()))
    return echoed


@lru_cache(maxsize=256)
def _check_header(name: str, value: str) -> None:
    """Stored, a bad one would fail every replay too."""
    wire.checked_headers({name: value})


def _as_refusal(response: Response) -> Response:
    """Our code `gone` says that a request was carried out. One that was undone may not say so."""
    if response.status != 410:
        return response
    headers = [header for header in response.headers if header[0] != "content-length"]
    return Response(response.body.replace(b'"gone"', b'"target_gone"'), 410, headers)


def _as_response(returned: object) -> Response:
    if type(returned) is tuple:  # As JSON, Flask's `body, 422` would pass for a success.
        raise MisuseError("A handler returned a tuple. Return Response(body, status), or a list.")
    return Response(b"", 204) if returned is None else Response(returned)
