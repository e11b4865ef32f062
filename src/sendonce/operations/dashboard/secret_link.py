"""The dashboard as a server of its own, for whoever has its link."""

import secrets
import socket

import uvicorn
from starlette.requests import Request
from starlette.routing import Mount, Router
from starlette.types import ASGIApp


class SecretLink:
    """The secret is in the path. A cookie would be sent to every other port of the host too."""

    def __init__(self) -> None:
        self.secret = secrets.token_urlsafe(24)

    def authorize(self, request: Request) -> bool:
        return secrets.compare_digest(request.path_params["secret"].encode(), self.secret.encode())

    def serve(self, dashboard: ASGIApp, listener: socket.socket) -> None:
        """Until a signal. There is no log of requests, since it would hold the secret."""
        app = Router([Mount("/{secret}", dashboard)])
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none")
        uvicorn.Server(config).run([listener])
