"""Exchanges by the standard library, on a thread, for the three things that pyreqwest cannot do.

It cannot tell which address it has connected to. Its TLS refuses a server's certificate that is
also a CA's. And it may drop an answer that came while the body was still being written.
"""

import asyncio
import os
import selectors
import socket
import ssl
import time
from base64 import b64encode
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPResponse
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from sendonce.protocol.addresses import is_public
from sendonce.protocol.target import Server
from sendonce.rules.item import Answer
from sendonce.rules.outcome import Outcome
from sendonce.transports.connections import IDLE_SECONDS, MAX_KEPT
from sendonce.transports.threads import in_thread


class _Idle(NamedTuple):
    server: Server
    pid: int  # A forked child must not use its parent's.
    since: float
    connection: "_Connection"


class _Response(HTTPResponse):
    def begin(self) -> None:
        """http.client skips a 100, but takes any other interim answer for the final one."""
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()


class _Connection(HTTPConnection):
    response_class = _Response
    auto_open = 0  # Only `SocketClient._open` may connect.
    # For plain http through a proxy: what goes before the path, and the proxy's credentials.
    prefix = ""
    proxy_headers: Mapping[str, str] = {}


class _Alarm:
    """A thread cannot be stopped, but it comes back once its socket is shut down."""

    def __init__(self) -> None:
        self.has_rung = False
        self._socket: socket.SocketType | None = None

    def watch(self, sock: socket.socket) -> None:
        # A bare copy, since TLS and gevent each tie their sockets to one thread.
        self._socket = socket.SocketType(sock.family, sock.type, 0, socket.dup(sock.fileno()))
        if self.has_rung:
            raise TimeoutError("No connection in time.")

    def ring(self) -> None:
        self.has_rung = True
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._socket:
            self._socket.close()


class _NotPublicError(Exception):
    pass


class SocketClient:
    def __init__(
        self, roots: bytes | None, client_cert: str | None, proxy: str | None, public_only: bool
    ) -> None:
        self._roots = roots
        self._client_cert = client_cert
        self._proxy = proxy
        self._public_only = public_only
        self._idle: deque[_Idle] = deque()  # The oldest is first.
        self._counts: Counter[Server] = Counter()  # Of those.

    async def exchange(
        self,
        server: Server,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes | Iterable[bytes],
        connect_timeout: float,
        timeout: float,
        most: int,
    ) -> Answer | Outcome:
        """As `HttpClient.exchange`."""
        connection, alarm = self._reuse(server), _Alarm()

        def run() -> Answer | Outcome:
            nonlocal connection
            try:
                connection = connection or self._open(server, connect_timeout)
                alarm.watch(connection.sock)
            except _NotPublicError as error:
                return Outcome.refused(str(error))
            except (OSError, HTTPException, ValueError) as error:
                return Outcome.offline(str(error))
            connection.sock.settimeout(timeout)
            return _talk(connection, method, path, headers, body, most)

        timer = asyncio.get_running_loop().call_later(timeout, alarm.ring)
        job = asyncio.ensure_future(in_thread(run))
        job.add_done_callback(lambda _: alarm.close())
        try:
            answer = await asyncio.shield(job)
        except asyncio.CancelledError:
            alarm.ring()
            await asyncio.wait([job])  # Or the sender could not bound its threads.
            raise
        finally:
            timer.cancel()
            if connection and connection.sock:
                connection.close() if alarm.has_rung else self._keep(server, connection)
        if alarm.has_rung and isinstance(answer, Outcome) and answer.name == "no_answer":
            return Outcome.no_answer("No answer in time.", timed_out=True)
        return answer

    def _reuse(self, server: Server) -> _Connection | None:
        self._close_old()
        while self._counts[server]:
            idle = next(each for each in reversed(self._idle) if each.server == server)
            self._idle.remove(idle)
            self._forget(server)
            if idle.pid == os.getpid() and not _is_readable(idle.connection.sock):
                return idle.connection
            idle.connection.close()
        return None

    def _keep(self, server: Server, connection: _Connection) -> None:
        self._idle.append(_Idle(server, os.getpid(), time.monotonic(), connection))
        self._counts[server] += 1
        self._close_old()

    def _close_old(self) -> None:
        idle, oldest = self._idle, time.monotonic() - IDLE_SECONDS
        while idle and (len(idle) > MAX_KEPT or idle[0].since < oldest):
            old = idle.popleft()
            self._forget(old.server)
            old.connection.close()

    def _forget(self, server: Server) -> None:
        self._counts[server] -= 1
        if not self._counts[server]:
            del self._counts[server]

    def _open(self, server: Server, timeout: float) -> _Connection:
        proxy = self._proxy_for(server)
        connection = _Connection(server.host, server.port, timeout)
        connection.default_port = 443 if server.is_tls else 80  # The Host header leaves it out.
        if self._public_only:
            connection.sock = _connect_to_public(server, timeout)
        elif proxy is None:
            connection.connect()
        else:
            to_proxy = HTTPConnection(proxy.hostname or "", proxy.port or 80, timeout)
            if server.is_tls:
                to_proxy.set_tunnel(server.host, server.port, _credentials(proxy))
            else:
                host = f"[{server.host}]" if ":" in server.host else server.host
                connection.prefix = f"http://{host}:{server.port}"
                connection.proxy_headers = _credentials(proxy)
            to_proxy.connect()
            connection.sock = to_proxy.sock
        if server.is_tls:
            connection.sock = self._tls.wrap_socket(connection.sock, server_hostname=server.host)
        return connection

    def _proxy_for(self, server: Server) -> SplitResult | None:
        url = self._proxy
        if not url and not self._public_only and not _is_exempt(server.host):
            proxies = getproxies()
            url = proxies.get("https" if server.is_tls else "http") or proxies.get("all")
        if not url:
            return None
        proxy = urlsplit(url if "//" in url else f"http://{url}")
        if proxy.scheme != "http":
            raise OSError("A self-signed certificate can be reached only through an http:// proxy.")
        return proxy

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """It checks the chain, the name and the dates, as curl does with the same OpenSSL."""
        context = ssl.create_default_context()
        context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
        # `openssl req -x509` puts the name in the subject alone, unless it is told otherwise.
        context.hostname_checks_common_name = self._roots is not None
        if self._roots:
            context.load_verify_locations(cadata=self._roots.decode("ascii", errors="ignore"))
        if self._client_cert:
            context.load_cert_chain(self._client_cert)
        return context


def _connect_to_public(server: Server, timeout: float) -> socket.socket:
    """The name is looked up once, so the address that is judged is the one that is connected to."""
    found = socket.getaddrinfo(server.host, server.port, type=socket.SOCK_STREAM)
    addresses = [str(each[4][0]) for each in found]
    failure: Exception = _NotPublicError(
        f"{server.host} is at {addresses[0]}, which is not a public address. "
        "To send there, use allow_private=True."
    )
    # Two are enough to get past a dead one, and the last is likely of the other IP version.
    public = [each for each in addresses if is_public(each)]
    chosen = dict.fromkeys(public[:1] + public[-1:])
    for address in chosen:
        try:
            sock = socket.create_connection((address, server.port), timeout / len(chosen))
        except OSError as error:
            failure = error
        else:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            return sock
    raise failure


def _talk(
    connection: _Connection,
    method: str,
    path: str,
    headers: Mapping[str, str],
    body: bytes | Iterable[bytes],
    most: int,
) -> Answer | Outcome:
    """The connection stays open only if it can be used again."""
    is_written = is_reusable = False
    try:
        given = (*connection.proxy_headers.items(), *headers.items())
        sent = {name.title(): value for name, value in given}
        with suppress(OSError):  # The server may have answered, and hung up on the rest.
            connection.request(method, connection.prefix + path, body or None, sent)
            is_written = True
        with connection.getresponse() as response:
            answer = _answer(response, most)
        is_reusable = is_written and not answer.truncated
        return answer
    except OSError as error:  # Also when the server hangs up before its first line.
        return Outcome.no_answer(f"{type(error).__name__}: {error}")
    except HTTPException as error:
        return Outcome.unclear(f"An answer came, and it is not valid HTTP: {error!r:.200}.")
    finally:
        if not is_reusable:
            connection.close()


def _answer(response: HTTPResponse, most: int) -> Answer:
    content, is_cut = bytearray(), True
    with suppress(OSError, HTTPException, ValueError):
        while len(content) <= most and (piece := response.read1(most + 1)):
            content += piece
        is_cut = len(content) > most or bool(response.length)
    headers: dict[str, str] = {}
    for name, value in response.getheaders():
        if (name := name.lower()) != "set-cookie" and value.isascii():
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return Answer(bytes(content[:most]), response.status, headers, is_cut)


def _is_exempt(host: str) -> bool:
    """Whether NO_PROXY covers it. pyreqwest also reads networks there, and urllib does not."""
    for entry in getproxies().get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    return bool(proxy_bypass(host))


def _credentials(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    pair = unquote(f"{proxy.username}:{proxy.password or ''}")
    return {"proxy-authorization": f"Basic {b64encode(pair.encode()).decode()}"}


def _is_readable(sock: socket.socket) -> bool:
    """An idle connection is readable only once the server has closed it."""
    with selectors.DefaultSelector() as selector:
        selector.register(sock, selectors.EVENT_READ)
        return bool(selector.select(0))
