"""The relay's transport. A kind is "METHOD URL", and each remote has an `Http` of its own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sendonce import Attempt, BatchLimit, Outcome, SendonceError, Transport
from sendonce.protocol.target import destination_of, parse_target
from sendonce.relay.remotes import Remote, Remotes
from sendonce.rules.policy import DAY

if TYPE_CHECKING:
    from sendonce import Http

_NOT_RUN = Outcome("not_run")


class Router(Transport):
    can_send_async = True

    def __init__(self, remotes: Remotes) -> None:
        self._remotes = remotes
        # Kept while the remote stays the same: they hold connections and the offer of batches.
        self._https: dict[str, tuple[Remote, Http]] = {}
        self._last_used: dict[str, Http] = {}  # By destination.

    def __call__(self, attempt: Attempt) -> Outcome:
        http = self._route_alone(attempt)
        return http if isinstance(http, Outcome) else http(attempt)

    async def send_async(self, attempt: Attempt) -> Outcome:
        http = self._route_alone(attempt)
        return http if isinstance(http, Outcome) else await http.send_async(attempt)

    def key_lifetime_for(self, kind: str) -> float | None:
        try:
            remote = self._remote_for(kind)
        except SendonceError:  # The attempt reports it, and nothing leaves.
            return None
        return None if remote.sendonce_server else DAY

    def batch_limit(self, destination: str) -> BatchLimit | None:
        http = self._last_used.get(destination)
        return http.batch_limit(destination) if http else None

    def send_batch(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        """One origin can have several remotes, and a batch carries the headers of one.

        So only the first attempt's remote is served. The others come back as not run, at no
        cost, and their remote says whether the next round goes in batches.
        """
        routes = [self._route(attempt) for attempt in attempts]
        http, destination = routes[0], destination_of(attempts[0].kind)
        if isinstance(http, Outcome):
            return [http, *[_NOT_RUN] * (len(attempts) - 1)]
        limit = http.batch_limit(destination) or BatchLimit(1, 0)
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
        self._last_used[destination] = next(others, http)
        outcomes = http.send_batch(going) if len(going) > 1 else [http(going[0])]
        outcome_of = dict(zip(going, outcomes, strict=True))
        return [outcome_of.get(attempt, _NOT_RUN) for attempt in attempts]

    def _remote_for(self, kind: str) -> Remote:
        _, origin, path = parse_target(kind)
        return self._remotes.covering(origin + path) or Remote(origin)

    def _route_alone(self, attempt: Attempt) -> "Http | Outcome":
        http = self._route(attempt)
        if not isinstance(http, Outcome):
            self._last_used[destination_of(attempt.kind)] = http
        return http

    def _route(self, attempt: Attempt) -> "Http | Outcome":
        from sendonce import Http  # A command that only queues never loads it.

        try:
            remote = self._remote_for(attempt.kind)
            if remote.owner != attempt.owner:
                return Outcome.postponed(f"Not signed in as {attempt.owner}.")
            attempt.owner = remote.account  # The name that the server knows.
            known = self._https.get(remote.url)
            if known is None or known[0] != remote:
                http = Http(
                    remote.url, headers=remote.headers, sendonce_server=remote.sendonce_server
                )
                known = self._https[remote.url] = remote, http
        except SendonceError as error:
            return Outcome.offline(str(error))
        return known[1]
