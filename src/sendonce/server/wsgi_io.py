"""Requests and answers in WSGI's terms: from a server, to it, and from an app."""

from contextlib import suppress
from http.client import responses
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from sendonce.server.held_answer import AnswerFullError, HeldAnswer
from sendonce.server.messages import RefusalError, Request, Response
from sendonce.server.problems import cut_off, too_large


def headers_in(environ: WSGIEnvironment) -> dict[str, str]:
    return {
        name.removeprefix("HTTP_").replace("_", "-").lower(): value
        for name, value in environ.items()
        if name.startswith("HTTP_") or (name in ("CONTENT_TYPE", "CONTENT_LENGTH") and value)
    }


def key_and_expect_in(environ: WSGIEnvironment) -> tuple[bool, bool]:
    return "HTTP_IDEMPOTENCY_KEY" in environ, "HTTP_SENDONCE_EXPECT" in environ


def request_from(environ: WSGIEnvironment) -> Request:
    """Without its body."""
    headers = headers_in(environ)
    path = decoded(environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", ""))
    return Request(environ["REQUEST_METHOD"], path, headers, b"", environ.get("QUERY_STRING", ""))


def decoded(path: str) -> str:
    """WSGI gives a path's bytes as Latin-1."""
    return path.encode("latin-1").decode(errors="replace")


def read_body(environ: WSGIEnvironment, limit: int) -> bytes:
    """Raises `RefusalError` if it is over the limit, or was cut off."""
    declared = environ.get("CONTENT_LENGTH", "")
    if declared.isdecimal() and float(declared) > limit:
        raise RefusalError(too_large(limit))
    # Without a length, only a server that ends the stream itself may be read to the end.
    unknown = limit + 1 if environ.get("wsgi.input_terminated") else 0
    wanted = int(declared) if declared.isdecimal() else unknown
    body = bytearray()
    try:
        while len(body) < wanted and (chunk := environ["wsgi.input"].read(wanted - len(body))):
            body += chunk
    except OSError:
        raise RefusalError(cut_off()) from None
    if len(body) > limit:
        raise RefusalError(too_large(limit))
    if declared.isdecimal() and len(body) < wanted:
        raise RefusalError(cut_off())
    return bytes(body)


def send_response(start_response: StartResponse, response: Response) -> list[bytes]:
    headers = [header for header in response.headers if header[0] != "content-length"]
    headers.append(("content-length", str(len(response.body))))
    start_response(f"{response.status} {responses.get(response.status, 'Unknown')}", headers)
    return [response.body]


def call_app(app: WSGIApplication, environ: WSGIEnvironment, answer: HeldAnswer) -> Response:
    """Gathers its answer in `answer`."""

    def start(status: str, headers: list[tuple[str, str]], _: Any = None, /) -> Any:
        answer.head = Response(b"", int(status[:3]), headers)
        return answer.write

    with suppress(AnswerFullError):
        chunks = app(environ, start)
        try:
            for chunk in chunks:
                answer.write(chunk)
        finally:
            if hasattr(chunks, "close"):
                chunks.close()
    return answer.response()
