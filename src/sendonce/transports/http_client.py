"""One HTTP exchange, and the truth about how it failed. Only this module imports pyreqwest."""

import os
import threading
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from sendonce.errors import InvalidInputError
from sendonce.rules.item import MAX_ANSWER_BYTES, Answer
from sendonce.rules.outcome import Outcome
from sendonce.transports.connections import IDLE_SECONDS, KeptConnections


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

from pyreqwest.client import Client, ClientBuilder  # noqa: E402
from pyreqwest.exceptions import BuilderError, DetailedPyreqwestError  # noqa: E402
from pyreqwest.http import HeaderMap, Url  # noqa: E402
from pyreqwest.proxy import ProxyBuilder  # noqa: E402
from pyreqwest.request import StreamRequest  # noqa: E402
from pyreqwest.response import BaseResponse  # noqa: E402

PemFile = str | os.PathLike[str]

# Long enough for a TLS handshake over a satellite link.
MAX_CONNECT_SECONDS = 15.0
# pyreqwest raises ConnectError also when a connection breaks after the request was written.
# Only this cause, from the layer that opens connections, proves that nothing left.
_NEVER_OPENED = "client error (Connect)"

# pyreqwest has two runtimes, and one that has started does not survive a fork. So the process
# that sends first takes the one, and a child of it takes the other.
_first_to_send: list[int] = []


class HttpClient:
    """Follows no redirect, keeps no cookie, and never repeats a request that was written."""

    def __init__(
        self,
        ca_bundle: PemFile | None = None,
        client_cert: PemFile | None = None,
        proxy: str | None = None,
    ) -> None:
        self._roots = _read_pem("ca_bundle", ca_bundle)
        self._identity = _read_pem("client_cert", client_cert)
        self._proxy = proxy
        self._clients: dict[tuple[int, float, bool], Client] = {}
        self._connections = KeptConnections()
        try:
            self._builder()
        except ValueError as error:
            what = "proxy is not a URL, or a certificate file is not valid PEM"
            raise InvalidInputError(f"The {what} ({type(error).__name__}).") from None

    async def exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterator[bytes],
        timeout: float,
        most: int = MAX_ANSWER_BYTES,
    ) -> Answer | Outcome:
        """The answer, cut off after `most` bytes; or else why there is none."""
        host = url.split("/", 3)[2]
        keeps_alive = self._connections.take(host)
        try:
            request = self._request(method, url, headers, body, timeout, keeps_alive)
            if isinstance(request, Outcome):
                return request
            async with request as response:
                return _answer(response, await response.body_reader.read(most + 1), most)
        except DetailedPyreqwestError as error:
            return _failure(error)
        finally:
            if keeps_alive:
                self._connections.give_back(host)

    def _request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterator[bytes],
        timeout: float,
        keeps_alive: bool,
    ) -> StreamRequest | Outcome:
        try:
            client = self._client(min(MAX_CONNECT_SECONDS, timeout / 2), keeps_alive)
        except (RuntimeError, BuilderError) as error:
            return Outcome.offline(f"Cannot make an HTTP client: {error}")
        try:
            builder = client.request(method, url).headers(headers)
            builder.timeout(_as_timedelta(timeout))
            builder.body_bytes(body) if isinstance(body, bytes) else builder.body_stream(body)
            return builder.build_streamed()
        except ValueError:
            return Outcome.refused("The URL or a header is not valid in HTTP.")

    def _client(self, connect_timeout: float, keeps_alive: bool) -> Client:
        pid = os.getpid()
        client = self._clients.get((pid, connect_timeout, keeps_alive))
        if client is None:
            if not _first_to_send:
                _first_to_send.append(pid)
            builder = self._builder().connect_timeout(timedelta(seconds=connect_timeout))
            builder.pool_idle_timeout(timedelta(seconds=IDLE_SECONDS))
            if not keeps_alive:
                builder.pool_max_idle_per_host(0)
            built = builder.runtime_multithreaded(pid != _first_to_send[0]).build()
            client = self._clients.setdefault((pid, connect_timeout, keeps_alive), built)
        return client

    def _builder(self) -> ClientBuilder:
        builder = ClientBuilder().follow_redirects(False).user_agent("sendonce")
        if self._roots:
            builder.add_root_certificate_pem(self._roots)
        if self._identity:
            builder.identity_pem(self._identity)
        if self._proxy:
            builder.proxy(ProxyBuilder.all(self._proxy))
        return builder


@lru_cache(maxsize=16)
def _as_timedelta(seconds: float) -> timedelta:
    return timedelta(seconds=seconds)


@lru_cache(maxsize=1024)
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


def _answer(response: BaseResponse, read: Any, most: int) -> Answer:
    content = bytes(read or b"")
    return Answer(content[:most], response.status, _readable(response.headers), len(content) > most)


def _failure(error: DetailedPyreqwestError) -> Outcome:
    # The first cause quotes the URL, whose query may be private.
    causes = [cause["message"] for cause in error.details["causes"] or ()][1:]
    words = ": ".join(each for each in causes if not each.startswith("client error"))
    if _NEVER_OPENED in causes:
        return Outcome.offline(words)
    return Outcome.no_answer(words or error.message, timed_out=isinstance(error, TimeoutError))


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
    return {
        name: each if isinstance(each, str) else ", ".join(each) for name, each in found.items()
    }
