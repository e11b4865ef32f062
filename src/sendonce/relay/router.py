"""The relay's transport. A kind is "METHOD URL", and each remote has an `Http` of its own."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from sendonce import Attempt, BatchLimit, Outcome, SendonceError, Transport
from sendonce.protocol.target import origin_of, parse_target
from sendonce.relay.remotes import Remote, Remotes
from sendonce.rules.policy import DAY

if TYPE_CHECKING:
    from sendonce import Http
    from sendonce.transports.http_client import HttpClient

_NOT_RUN = Outcome("not_run")


class Router(Transport):
    """The HTTP client is imported on first use, since a command that only queues needs none."""

    def __init__(self, remotes: Remotes) -> None:
        self._remotes = remotes
        # Kept while the remote stays the same, as each remembers its server's offer of batches.
        self._http_for = lru_cache(256)(self._new_http)
        self._batching: dict[str, Http] = {}  # By origin: the last one used of a sendonce server.

    def __call__(self, attempt: Attempt) -> Outcome:
        http = self._route(attempt)
        return http if isinstance(http, Outcome) else http(attempt)

    async def send_async(self, attempt: Attempt) -> Outcome:
        http = self._route(attempt)
        if isinstance(http, Outcome):
            return http
        self._note_use(origin_of(attempt.kind), http)
        return await http.send_async(attempt)

    def key_lifetime_for(self, kind: str) -> float | None:
        try:
            remote = self._remote_for(kind)
        except SendonceError:  # The attempt reports it, and nothing leaves.
            return None
        return None if remote.sendonce_server else DAY

    def batch_limit(self, destination: str) -> BatchLimit | None:
        http = self._batching.get(destination)
        return http.batch_limit(destination) if http else None

    async def send_batch_async(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        """One origin can have several remotes, and a batch carries the headers of one.

        So only the first attempt's remote is served. The others come back as not run, at no
        cost, and their remote says whether the next round goes in batches.
        """
        routes = [self._route(attempt) for attempt in attempts]
        http, origin = routes[0], origin_of(attempts[0].kind)
        if isinstance(http, Outcome):
            return [http, *[_NOT_RUN] * (len(attempts) - 1)]
        limit = http.batch_limit(origin) or BatchLimit(1, 0)
        going: list[Attempt] = []
        size, stopped_lanes = 0, set()
        for attempt, route in zip(attempts, routes, strict=True):
            fits = not going or (len(going) < limit.items and size + attempt.size <= limit.size)
            if route is http and fits and attempt.lane not in stopped_lanes:
                going.append(attempt)
                size += attempt.size
            elif attempt.lane is not None:
                stopped_lanes.add(attempt.lane)
        others = (route for route in routes if route is not http and not isinstance(route, Outcome))
        self._note_use(origin, next(others, http))
        if len(going) > 1:
            outcomes = await http.send_batch_async(going)
        else:
            outcomes = [await http.send_async(going[0])]
        outcome_of = dict(zip(going, outcomes, strict=True))
        return [outcome_of.get(attempt, _NOT_RUN) for attempt in attempts]

    def _note_use(self, origin: str, http: "Http") -> None:
        if http.sendonce_server:
            self._batching[origin] = http
        else:
            self._batching.pop(origin, None)

    def _remote_for(self, kind: str) -> Remote:
        _, origin, path = parse_target(kind)
        return self._remotes.covering(origin + path) or Remote(origin)

    def _route(self, attempt: Attempt) -> "Http | Outcome":
        try:
            remote = self._remote_for(attempt.kind)
            if remote.owner != attempt.owner:
                return Outcome.postponed(f"Not signed in as {attempt.owner}.")
            attempt.owner = remote.account  # The name that the server knows.
            return self._http_for(remote.url, tuple(remote.headers.items()), remote.sendonce_server)
        except SendonceError as error:
            return Outcome.offline(str(error))

    def _new_http(
        self, url: str, headers: tuple[tuple[str, str], ...], sendonce_server: bool
    ) -> "Http":
        from sendonce import Http

        http = Http(url, headers=dict(headers), sendonce_server=sendonce_server)
        http.client = self._client  # Shared, so that its limit on open connections covers them all.
        return http

    @cached_property
    def _client(self) -> "HttpClient":
        from sendonce.transports.http_client import HttpClient

        return HttpClient()
