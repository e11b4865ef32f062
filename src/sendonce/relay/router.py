"""The relay's transport. A kind is "METHOD URL", and goes by the remote that covers its URL."""

from typing import Any

from sendonce import Attempt, Outcome, Transport
from sendonce.protocol.target import parse_target
from sendonce.relay.remotes import Remote, Remotes
from sendonce.transports import routing


class Router(routing.Router):
    def __init__(self, remotes: Remotes) -> None:
        super().__init__()
        self._remotes = remotes

    def route_for(self, kind: str) -> routing.Route:
        remote = self._remote_for(kind)
        return routing.Route(remote.url, remote.http_options())

    def route_of_attempt(self, attempt: Attempt) -> routing.Route | Outcome:
        remote = self._remote_for(attempt.kind)
        if remote.owner != attempt.owner:
            return Outcome.postponed(f"Not signed in as {attempt.owner}.")
        attempt.owner = remote.account  # The name that the server knows.
        return routing.Route(remote.url, remote.http_options())

    def new_transport(self, url: str, **options: Any) -> Transport:
        from sendonce import Http  # A command that only queues needs no HTTP client.

        return Http(url, **options)

    def _remote_for(self, kind: str) -> Remote:
        _, origin, path = parse_target(kind)
        return self._remotes.covering(origin + path) or Remote(origin)
