"""Reading a request from a WSGI server, and writing a response to it."""

from http.client import responses
from wsgiref.types import StartResponse, WSGIEnvironment

from sendonce.server.idempotent import cut_off, too_large
from sendonce.server.messages import RefusalError, Request, Response


def headers_in(environ: WSGIEnvironment) -> dict[str, str]:
    return {
        name.removeprefix("HTTP_").replace("_", "-").lower(): value
        for name, value in environ.items()
        if name.startswith("HTTP_") or (name in ("CONTENT_TYPE", "CONTENT_LENGTH") and value)
    }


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
