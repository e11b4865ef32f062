"""Running the app under uvicorn, in one process or several, or under another ASGI server."""

import asyncio
import os
import socket
import tempfile
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

from sendonce import InvalidInputError
from sendonce.db import connect
from sendonce.dm.service.app import create_app
from sendonce.dm.service.http.node import Node
from sendonce.server import AsgiBatches

STALLED_SECONDS = 120.0
_STALLED_SECONDS_WHEN_STOPPING = 1.0
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
}


class _Connection(HttpToolsProtocol):
    """Drops a client that stops reading. ASGI gives an app no way to, and uvicorn would wait."""

    _timer: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._timer = self.loop.call_later(STALLED_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._timer:
            self._timer.cancel()

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(_STALLED_SECONDS_WHEN_STOPPING, self._drop_if_stalled)

    def _drop_if_stalled(self) -> None:
        if self.transport.get_write_buffer_size():
            self.transport.abort()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(location: str, listener: socket.socket, workers: int = 1) -> None:
    """Until SIGINT or SIGTERM."""
    allow_many_connections()
    config = uvicorn.Config(
        partial(_app_on, location),
        factory=True,
        workers=workers,
        lifespan="on",
        http=_Connection,
        ws="none",
        log_config=_LOGGING,
        access_log=False,  # A path tells who writes to whom.
        server_header=False,
        timeout_keep_alive=75,  # Longer than a proxy's, so that it is the proxy that closes.
        timeout_graceful_shutdown=10,
    )
    with suppress(KeyboardInterrupt):
        if workers == 1:
            uvicorn.Server(config).run([listener])
            return
        with tempfile.TemporaryDirectory(prefix="dm-metrics-") as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # So any worker reports for all.
            Multiprocess(config, sockets=[listener]).run()


def app_from_environment() -> Any:
    """A factory for another ASGI server, such as Granian. It reads `DM_DATABASE`."""
    if not (location := os.environ.get("DM_DATABASE")):
        raise InvalidInputError("Set DM_DATABASE to an SQLite path or a postgresql:// URL.")
    allow_many_connections()
    app: Any = _app_on(location)
    return ProxyHeadersMiddleware(app, os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.1"))


def _app_on(location: str) -> AsgiBatches:
    return create_app(Node(connect(location), os.environ.get("DM_PUSH_ALLOW_PRIVATE") == "1"))


def allow_many_connections() -> None:
    """Each open stream takes a descriptor, and a shell's usual limit is 1,024 or fewer."""
    with suppress(ImportError, ValueError):  # Windows has no such limit.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
