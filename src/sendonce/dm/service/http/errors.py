"""Whatever is raised becomes a problem document."""

from typing import Any

import msgspec
from litestar.exceptions import HTTPException, ValidationException

from sendonce import StoreError
from sendonce.dm.service.content import encode_json
from sendonce.dm.service.http.answer import Answer
from sendonce.dm.service.http.call import Call
from sendonce.dm.service.http.validation import invalid
from sendonce.dm.service.problems import ProblemError, not_found
from sendonce.logs import log_failure
from sendonce.server import RefusalError, Response, problem


def answer_to(call: Any, error: Exception) -> Answer[None]:
    """Litestar's exception handler."""
    if not isinstance(error, HTTPException):
        return Answer(response_to(error))
    response = response_to(_from_litestar(call, error))
    response.headers += [(name.lower(), value) for name, value in (error.headers or {}).items()]
    return Answer(response)


def response_to(error: Exception) -> Response:
    if isinstance(error, RefusalError):
        return error.response
    refusal = error if isinstance(error, ProblemError) else _internal_error(error)
    more = {name: msgspec.Raw(encode_json(value)) for name, value in refusal.more.items()}
    response = problem(refusal.status, refusal.code, str(refusal), **more)
    if "retry_after" in refusal.more:
        response.headers.append(("retry-after", str(refusal.more["retry_after"])))
    if refusal.status == 401:
        response.headers.append(("www-authenticate", "Bearer"))
    return response


def _internal_error(error: Exception) -> ProblemError:
    log_failure("sendonce.dm", "A request failed", error)
    if isinstance(error, StoreError):
        detail = "The database cannot be used just now. Try again."
        return ProblemError(503, "unavailable", detail, retry_after=1)
    return ProblemError(500, "internal_error", "The service failed. Try again.")


def _from_litestar(call: Call, error: HTTPException) -> ProblemError:
    if isinstance(error, ValidationException) and isinstance(error.extra, list):
        return invalid(error.extra[0])
    match error.status_code:
        case 404:
            return not_found("path")
        case 405:
            return ProblemError(405, "method_not_allowed", f"This path takes no {call.method}.")
        case 413:
            limit = call.route_handler.resolve_request_max_body_size()
            return ProblemError(413, "body_too_large", f"The body may be at most {limit} bytes.")
        case 500 if "disconnected" in error.detail:
            return ProblemError(408, "incomplete_body", "The body was cut off. Send it again.")
        case status if status < 500:
            return ProblemError(status, "invalid_body", error.detail)
        case _:
            return _internal_error(error)
