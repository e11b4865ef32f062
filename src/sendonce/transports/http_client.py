"""One HTTP exchange, and the truth about how it failed. Import pyreqwest only after this."""

import os
import sys
import threading
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from msgspec.structs import force_setattr

from sendonce.errors import InvalidInputError
from sendonce.protocol.target import Server
from sendonce.rules.item import MAX_ANSWER_BYTES, Answer, Headers
from sendonce.rules.outcome import Outcome
from sendonce.transports.connections import IDLE_SECONDS, MAX_KEPT, KeptConnections
from sendonce.transports.request_bodies import Stream

if TYPE_CHECKING:
    from sendonce.transports.socket_client import SocketClient


def _import_on_a_lasting_thread() -> None:
    """Once the thread that first imported pyreqwest has ended, using it crashes the process."""
    imported = threading.Event()

    def import_and_stay() -> None:
        try:
            import_module("pyreqwest")
        finally:
            imported.set()
        threading.Event().wait()

    threading.Thread(target=import_and_stay, name="sendonce-import", daemon=True).start()
    imported.wait()


if threading.current_thread() is not threading.main_thread():
    _import_on_a_lasting_thread()

from pyreqwest.client import BaseClientBuilder, Client, ClientBuilder  # noqa: E402
from pyreqwest.exceptions import BuilderError, DetailedPyreqwestError  # noqa: E402
from pyreqwest.http import HeaderMap, Url  # noqa: E402
from pyreqwest.proxy import ProxyBuilder  # noqa: E402
from pyreqwest.request import StreamRequest  # noqa: E402
from pyreqwest.response import Response  # noqa: E402

PemFile = str | os.PathLike[str]
Builder = TypeVar("Builder", bound=BaseClientBuilder)

# Long enough for a TLS handshake over a satellite link.
MAX_CONNECT_SECONDS = 15.0
# pyreqwest raises ConnectError also when a connection breaks after the request was written.
# Only this cause, from the layer that opens connections, proves that nothing left.
_NEVER_OPENED = "client error (Connect)"
# How its errors end when the head of an answer has come, and cannot be read.
_UNREADABLE = (" parsed", "message head is too large")
_BAD_CERTIFICATE = "invalid peer certificate"
_WRITE_FAILED = "error writing a body"
_USER_AGENT = "sendonce"
# An exchange ends a little before its time is up, so that a status is not lost to a slow body.
_SHARE_OF_TIMEOUT = 0.95
# On Linux, pyreqwest builds no client without a root certificate, even for plain http. This one
# has no name and no key, so it can vouch for nothing.
_EMPTY_ROOT = bytes.fromhex("3019 3012 a003020102 020101 3000 3000 3000 3000 3000 3000 030100")

# pyreqwest has two runtimes, and one that has started does not survive a fork. So the process
# that sends first takes the one, and a child of it takes the other.
_first_to_send: list[int] = []


class HttpClient:
    """Follows no redirect, keeps no cookie, and never repeats a request that was written whole.

    With `public_only`, it connects only to public addresses, and through no proxy.
    """

    def __init__(
        self,
        ca_bundle: PemFile | None = None,
        client_cert: PemFile | None = None,
        proxy: str | None = None,
        *,
        public_only: bool = False,
    ) -> None:
        self._roots = _read_pem("ca_bundle", ca_bundle)
        self._identity = _read_pem("client_cert", client_cert)
        self._identity_path = None if client_cert is None else os.path.abspath(client_cert)
        self._proxy = proxy
        self._public_only = public_only
        self._clients: dict[tuple[int, float, bool], Client] = {}
        self._connections = KeptConnections()
        self._self_signed: set[str] = set()  # Hosts whose certificates only OpenSSL takes.
        try:
            self._with_settings(ClientBuilder())
        except ValueError as error:
            what = "proxy is not a URL, or a certificate file is not valid PEM"
            raise InvalidInputError(f"The {what} ({type(error).__name__}).") from None

    def configure(self, builder: Builder) -> Builder:
        """Give a `ClientBuilder` or a `SyncClientBuilder` this client's settings.

        Build it in the process that will use it. Its client checks no address, and takes no
        certificate that is also a CA's.
        """
        pid = os.getpid()
        if not _first_to_send:
            _first_to_send.append(pid)
        builder.pool_idle_timeout(timedelta(seconds=IDLE_SECONDS))
        return self._with_settings(builder).runtime_multithreaded(pid != _first_to_send[0])

    async def exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | Stream,
        timeout: float,
        most: int = MAX_ANSWER_BYTES,
        spent: float = 0.0,
    ) -> Answer | Outcome:
        """The answer, with what came of its body up to `most` bytes; or why there is none.

        `spent` is how much of the attempt's `timeout` has gone already.
        """
        timeouts = _connect_timeout(timeout), max(0.001, timeout * _SHARE_OF_TIMEOUT - spent)
        host = url.split("/", 3)[2]
        if self._public_only or host in self._self_signed:
            return await self._by_socket(method, url, headers, body, timeouts, most)
        keeps_alive = self._connections.take(host)
        try:
            request = self._request(method, url, headers, body, timeouts, keeps_alive)
            if isinstance(request, Outcome):
                return request
            async with request as response:
                return await _answer(response, most)
        except DetailedPyreqwestError as error:
            failure = failure_of(error, timeout)
        finally:
            if keeps_alive:
                self._connections.give_back(host)

        if failure.name == "offline" and self._roots and _BAD_CERTIFICATE in (failure.error or ""):
            answer = await self._by_socket(method, url, headers, body, timeouts, most)
            if isinstance(answer, Answer) and len(self._self_signed) < MAX_KEPT:
                self._self_signed.add(host)
            return answer
        if _WRITE_FAILED in (failure.error or ""):
            # The server did not get the whole request. It may have hung up after a 413.
            answer = await self._by_socket(method, url, headers, body, timeouts, most)
            return answer if isinstance(answer, Answer) else failure
        return failure

    async def _by_socket(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | Stream,
        timeouts: tuple[float, float],
        most: int,
    ) -> Answer | Outcome:
        try:
            server, path = server_of(url), path_as_sent(url)
        except ValueError as error:
            return Outcome.refused(str(error))
        headers = {"user-agent": _USER_AGENT, "accept": "*/*", **headers}
        return await self._sockets.exchange(server, method, path, headers, body, *timeouts, most)

    @cached_property
    def _sockets(self) -> "SocketClient":
        from sendonce.transports.socket_client import SocketClient  # Few programs need it.

        return SocketClient(self._roots, self._identity_path, self._proxy, self._public_only)

    def _request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | Stream,
        timeouts: tuple[float, float],
        keeps_alive: bool,
    ) -> StreamRequest | Outcome:
        try:
            client = self._client(timeouts[0], keeps_alive)
        except (RuntimeError, BuilderError) as error:
            return Outcome.offline(f"Cannot make an HTTP client: {error}")
        try:
            builder = client.request(method, url).headers(headers)
            builder.timeout(timedelta(seconds=timeouts[1]))
            builder.body_bytes(body) if isinstance(body, bytes) else builder.body_stream(
                aiter(body)
            )
            # With a buffer, a body that breaks off would take the status with it.
            return builder.streamed_read_buffer_limit(0).build_streamed()
        except ValueError:
            return Outcome.refused("The URL or a header is not valid in HTTP.")

    def _client(self, connect_timeout: float, keeps_alive: bool) -> Client:
        key = os.getpid(), connect_timeout, keeps_alive
        client = self._clients.get(key)
        if client is None:
            builder = self.configure(ClientBuilder())
            builder.connect_timeout(timedelta(seconds=connect_timeout))
            if not keeps_alive:
                builder.pool_max_idle_per_host(0)
            client = self._clients.setdefault(key, builder.build())
        return client

    def _with_settings(self, builder: Builder) -> Builder:
        builder.follow_redirects(False).user_agent(_USER_AGENT)
        # An answer's status decides, so a header that is malformed must not hide it.
        builder.http1_ignore_invalid_headers_in_responses(True)
        builder.http1_allow_spaces_after_header_name_in_responses(True)
        builder.http1_allow_obsolete_multiline_headers_in_responses(True)
        if self._roots:
            builder.add_root_certificate_pem(self._roots)
        elif sys.platform == "linux":
            builder.add_root_certificate_der(_EMPTY_ROOT)
        if self._identity:
            builder.identity_pem(self._identity)
        if self._proxy:
            builder.proxy(ProxyBuilder.all(self._proxy))
        return builder


def _connect_timeout(timeout: float) -> float:
    return min(MAX_CONNECT_SECONDS, timeout / 2)


@lru_cache(maxsize=4096)
def server_of(url: str) -> Server:
    """Its host is as a browser reads it: 0x7f.1 is 127.0.0.1, and a name is in ASCII."""
    try:
        parsed = Url(url)
    except ValueError as error:
        raise InvalidInputError(f"The URL's host or port is not valid: {error}.") from None
    if not parsed.port_or_known_default:
        raise InvalidInputError("The URL's port may not be 0.")
    host = (parsed.host_str or "").strip("[]")
    return Server(parsed.scheme == "https", host, parsed.port_or_known_default)


@lru_cache(maxsize=4096)
def path_as_sent(url: str) -> str:
    """The path and query, percent-encoded just as a request to this URL would have them."""
    parsed = Url(url)
    return parsed.path if parsed.query_string is None else f"{parsed.path}?{parsed.query_string}"


def _read_pem(option: str, path: PemFile | None) -> bytes | None:
    if path is None:
        return None
    try:
        content = Path(path).read_bytes().removeprefix(BOM_UTF8)
    except OSError as error:
        raise InvalidInputError(f"Cannot read the {option} {path}: {error.strerror}.") from error
    if b"-----BEGIN " not in content:
        raise InvalidInputError(f"The {option} {path} is not a PEM file.")
    return content


async def _answer(response: Response, most: int) -> Answer:
    headers, reader = _readable(response.headers), response.body_reader
    # Stopping at the stated length saves waiting to be told that the body has ended.
    stated = "" if "transfer-encoding" in headers else headers.get("content-length", "")
    enough = min(int(stated), most + 1) if stated.isdigit() else most + 1
    pieces, size, is_cut = [], 0, False
    try:
        while size < enough and (piece := await reader.read_chunk()) is not None:
            pieces.append(piece)
            size += len(piece)
    except DetailedPyreqwestError:
        is_cut = True
    answer = Answer(b"".join(pieces)[:most], response.status, {}, is_cut or size > most)
    force_setattr(answer, "headers", Headers(headers))  # They need none of an Answer's checks.
    return answer


def failure_of(error: DetailedPyreqwestError, timeout: float) -> Outcome:
    # The first cause quotes the URL, whose query may be private.
    causes = [cause["message"] for cause in error.details["causes"] or ()][1:]
    words = ": ".join(each for each in causes if not each.startswith("client error"))
    if _NEVER_OPENED in causes:
        return Outcome.offline(words)
    if isinstance(error, TimeoutError):
        return Outcome.no_answer(f"No answer within {timeout:g} s.", timed_out=True)
    if words.endswith(_UNREADABLE):
        return Outcome.unclear(f"An answer came, and it is not valid HTTP: {words}.")
    return Outcome.no_answer(words or error.message)


def _readable(headers: HeaderMap) -> dict[str, str]:
    """All but cookies, which are credentials, and values that are not ASCII, which raise."""
    try:
        found = headers.dict_multi_value()
    except ValueError:
        found = {}
        for name in headers:
            with suppress(ValueError):
                found[name] = headers[name]
    found.pop("set-cookie", None)
    for name, value in found.items():
        if type(value) is list:
            found[name] = ", ".join(value)
    return cast("dict[str, str]", found)
