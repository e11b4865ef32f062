"""Running the app under uvicorn, in one process or several."""

import os
import socket
import tempfile
from contextlib import suppress
from functools import partial

import uvicorn
from uvicorn.supervisors import Multiprocess

from sendonce.db import connect
from sendonce.dm.service.app import create_app
from sendonce.dm.service.http.node import Node
from sendonce.server import AsgiBatches

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
}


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


def _app_on(location: str) -> AsgiBatches:
    return create_app(Node(connect(location)))


def allow_many_connections() -> None:
    """Each open stream takes a descriptor, and a shell's usual limit is 1,024 or fewer."""
    with suppress(ImportError, ValueError):  # Windows has no such limit.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
