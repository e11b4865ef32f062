"""Sending items as HTTP requests."""

import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from sendonce import tracing
from sendonce.errors import InvalidInputError
from sendonce.protocol import headers as wire
from sendonce.protocol import withdrawal
from sendonce.protocol.classify import classify_response
from sendonce.protocol.target import is_under, parse_target
from sendonce.rules.destinations import route_of
from sendonce.rules.item import Answer
from sendonce.rules.outcome import Outcome
from sendonce.rules.policy import DAY, Duration, seconds
from sendonce.stores.base import BatchLimit
from sendonce.transports.any_url import AnyUrl
from sendonce.transports.base import Attempt, Transport
from sendonce.transports.batches import Batcher, Prepared
from sendonce.transports.functions import UserFunction
from sendonce.transports.http_client import HttpClient, PemFile, server_of
from sendonce.transports.portals import Portals
from sendonce.transports.request_bodies import Stream, gzipped
from sendonce.transports.threads import in_thread, start_on_shared_loop

HeadersFunction = Callable[[Attempt], Mapping[str, str] | Awaitable[Mapping[str, str]]]
Headers = Mapping[str, str] | HeadersFunction

_MAX_ECHOED_ROUTES = 1024


class Http(Transport):
    """The `send` for a web API. Each request carries the item's key as `Idempotency-Key`.

    Args:
        base_url: What the path in an item's kind is added to, such as "https://example.com/v1".
        headers: A mapping, or a function of the attempt, plain or async. They are never stored, so
            credentials belong here. `attempt.body` is the exact body that is sent. If the function
            raises, nothing is sent.
        sendonce_server: The server uses `sendonce.server`, so it echoes keys and keeps them.
        key_lifetime: How long the server remembers a key. The default is 24 hours, or no limit
            with `sendonce_server`.
        classify: A function from an `Answer` to an `Outcome`, or to None for the usual meaning.
        success: More statuses that mean success, such as `[302]`.
        key_header: Another name for the key's header, such as "PayPal-Request-Id".
        compress: Gzip each body. The server must take `Content-Encoding: gzip`.
        quote_key: Send the key in double quotes, as the IETF draft writes it.
        written_at: Send the `Written-At` header.
        batches: Send a backlog in batches, where a sendonce server offers them.
        ca_bundle: A PEM file of certificates to trust besides the system's.
        client_cert: A PEM file with a client certificate and its key.
        proxy: A proxy's URL, which may hold a user name and password.
        client: For routers: a client to share, in place of the three options above.
    """

    def __init__(
        self,
        base_url: str,
        *,
        headers: Headers | None = None,
        sendonce_server: bool = False,
        key_lifetime: Duration | None = None,
        classify: Callable[[Answer], Outcome | None] | None = None,
        success: Collection[int] = (),
        key_header: str = "Idempotency-Key",
        compress: bool = False,
        quote_key: bool = False,
        written_at: bool = True,
        batches: bool = True,
        ca_bundle: PemFile | None = None,
        client_cert: PemFile | None = None,
        proxy: str | None = None,
        client: HttpClient | None = None,
    ) -> None:
        self.base_url = _checked_base_url(base_url)
        self._headers = (
            UserFunction(headers) if callable(headers) else wire.checked_headers(headers or {})
        )
        self.sendonce_server = sendonce_server
        if key_lifetime is None:
            key_lifetime = math.inf if sendonce_server else DAY
        self._key_lifetime = seconds("key_lifetime", key_lifetime)
        self._classify = classify
        self._success = _checked_statuses(success)
        self._key_header = _checked_key_header(key_header, sendonce_server)
        self._compress = compress
        self._quote_key = quote_key
        self._written_at = written_at
        self.client = client or HttpClient(ca_bundle, client_cert, proxy)
        # A server stops a lane where the standard rules see a failure, which the user's may not.
        can_batch = sendonce_server and batches and classify is None and not success
        self._batcher = Batcher(parse_target(self.base_url).origin) if can_batch else None
        # Over https, a portal's certificate fails before anything is sent.
        self._portals = Portals(self.base_url) if self.base_url.startswith("http:") else None
        self._echoed: set[int] = set()  # The routes that are known to keep keys.

    @classmethod
    def any_url(
        cls, *, headers: HeadersFunction | None = None, allow_private: bool = False, **options: Any
    ) -> Transport:
        """The `send` for items that each name their own server, as webhooks do.

        ```python
        outbox = Outbox("hooks.db", send=Http.any_url(headers=sign))
        outbox.add("https://customer.example.com/hook", {"type": "order.paid"})
        ```

        Args:
            headers: A function of the attempt, plain or async. It cannot be a mapping, so that no
                fixed credential goes to a stranger.
            allow_private: Also send to loopback, private and link-local addresses, and through
                proxies. Without it, such an item is refused.
            **options: The other options of `Http`, for every server.
        """
        return AnyUrl(cls, allow_private, options | {"headers": headers})

    def check(self, kind: str) -> None:
        self._locate(kind)

    def key_lifetime_for(self, kind: str) -> float | None:
        return None if self._key_lifetime == math.inf else self._key_lifetime

    def batch_limit(self, destination: str) -> BatchLimit | None:
        return self._batcher.limit() if self._batcher else None

    def __call__(self, attempt: Attempt) -> Outcome:
        """Make this `attempt` and wait for it, as a `send` function that wraps an `Http` does."""
        return start_on_shared_loop(self._send(attempt))()

    def send_batch(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        return start_on_shared_loop(self._send_batch(attempts))()

    async def send_async(self, attempt: Attempt) -> Outcome:
        if type(self).__call__ is not Http.__call__:  # A subclass must see every attempt.
            return await super().send_async(attempt)
        return await self._send(attempt)

    async def send_batch_async(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        if type(self).send_batch is not Http.send_batch:
            return await super().send_batch_async(attempts)
        return await self._send_batch(attempts)

    async def withdraw(self, attempt: Attempt) -> Outcome:
        if not self.sendonce_server:
            return await super().withdraw(attempt)
        request = await self._request_for(attempt)
        if isinstance(request, Outcome):
            return request
        method, url, headers = request
        asking = withdrawal.request_for(method, url, attempt.key, headers)
        answer = await self.client.exchange(*asking, b"", attempt.timeout)
        if isinstance(answer, Outcome):
            return answer
        verdict = withdrawal.read_answer(answer, attempt.key, now=time.time())
        return verdict.outcome or Outcome("withdrawn")

    async def _send(self, attempt: Attempt) -> Outcome:
        started, portals = time.monotonic(), self._portals
        if portals and portals.is_suspected(attempt):
            may_repeat = self._keeps_keys(attempt)
            if outcome := await portals.reason_to_wait(self.client, attempt, may_repeat):
                return outcome
        is_packed = self._compress and attempt.size and "content-encoding" not in attempt.headers
        as_sent = await gzipped(attempt) if is_packed else attempt
        request = await self._request_for(as_sent)
        if isinstance(request, Outcome):
            return request
        method, url, headers = request
        if is_packed:
            headers["content-encoding"] = "gzip"
        body = as_sent.body if attempt.is_in_memory else Stream(as_sent)
        if attempt.is_file or type(body) is Stream:  # The client states only a length above 0.
            headers["content-length"] = str(as_sent.size)
        spent = time.monotonic() - started
        answer = await self.client.exchange(
            method, url, headers, body, attempt.timeout, spent=spent
        )
        if isinstance(answer, Outcome):
            return self._repeated_if_safe(attempt, answer)
        if self._batcher and wire.KEY in answer.headers:
            self._batcher.note_answer(answer, [attempt], started)
        if self._classify and (outcome := await _ask(self._classify, answer)):
            return outcome
        outcome = self._outcome(attempt, answer)
        if answer.status in self._success:
            # A portal redirects to a host of its own, so only such a redirect is worth checking.
            outcome = Outcome("sent", answer=answer)
            if not _leads_elsewhere(answer, url):
                return outcome
        elif outcome.name != "unclear":
            return outcome
        if portals:
            may_repeat = self._keeps_keys(attempt)
            outcome = (
                await portals.explain(self.client, attempt, answer, started, may_repeat) or outcome
            )
        return self._repeated_if_safe(attempt, outcome)

    async def _send_batch(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        assert self._batcher is not None
        answers = await self._batcher.exchange(self.client, attempts, self._request_for)
        return [
            answer
            if isinstance(answer, Outcome)
            else self._repeated_if_safe(attempt, self._outcome(attempt, answer))
            for attempt, answer in zip(attempts, answers, strict=True)
        ]

    async def _request_for(self, attempt: Attempt) -> Prepared | Outcome:
        """The method, URL and headers; or else why nothing can be sent."""
        try:
            method, url = self._locate(attempt.kind)
        except InvalidInputError as error:
            return Outcome.refused(str(error))
        given = self._headers
        try:
            headers = wire.checked_headers(await given(attempt)) if callable(given) else given
        except Exception as error:
            return Outcome.postponed(f"The headers function raised {type(error).__name__}: {error}")
        if trace_headers := tracing.request_headers.get():
            headers = trace_headers | headers
        return method, url, self._headers_for(attempt, headers)

    def _locate(self, kind: str) -> tuple[str, str]:
        """The method and URL. A whole URL must be under the base, which the credentials are for."""
        method, origin, path = parse_target(kind)
        if not origin:
            return method, self.base_url + path
        url = origin + path
        if not is_under(url, self.base_url):
            raise InvalidInputError(f"{url.partition('?')[0]} is not under {self.base_url}.")
        return method, url

    def _headers_for(self, attempt: Attempt, given: Mapping[str, str]) -> dict[str, str]:
        key = f'"{attempt.key}"' if self._quote_key else attempt.key
        headers = {**given, **attempt.headers, self._key_header: key}
        is_file = attempt.is_file
        if not is_file and not attempt.size:
            headers.pop("content-type", None)
        elif is_file or "json" not in headers.get("content-type", "").lower():
            headers["content-type"] = attempt.content_type
        if self._written_at:
            headers[wire.WRITTEN_AT] = wire.format_written_at(attempt.written_at)
        if self.sendonce_server:
            headers[wire.EXPECT] = "echo"
            if attempt.owner is not None:
                headers[wire.OWNER] = quote(attempt.owner, safe=":@")
        return headers

    def _outcome(self, attempt: Attempt, answer: Answer) -> Outcome:
        now, plain_http = time.time(), self._portals is not None
        if self.sendonce_server:
            route = route_of(attempt.kind)
            is_new = route not in self._echoed and len(self._echoed) < _MAX_ECHOED_ROUTES
            if is_new and wire.parse_key(answer.headers.get(wire.KEY, "")) == attempt.key:
                self._echoed.add(route)
            return classify_response(answer, now=now, must_echo=attempt.key, plain_http=plain_http)
        return classify_response(
            answer,
            now=now,
            plain_http=plain_http,
            may_be_running=attempt.may_be_running,
            may_be_deleted=attempt.may_have_run and parse_target(attempt.kind).method == "DELETE",
        )

    def _keeps_keys(self, attempt: Attempt) -> bool:
        return route_of(attempt.kind) in self._echoed

    def _repeated_if_safe(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        """On a route that keeps keys, nobody need decide: trying again makes no second copy."""
        if outcome.name != "unclear" or not self._keeps_keys(attempt):
            return outcome
        status = outcome.answer.status if outcome.answer else None
        if status and status < 300:
            return Outcome.no_answer(
                f"HTTP {status} without our Idempotency-Key. It may come from a portal or a proxy."
            )
        return replace(outcome, name="retry")


async def _ask(classify: Callable[[Answer], Outcome | None], answer: Answer) -> Outcome | None:
    """The server has answered, so a mistake in `classify` must not lead to another request."""
    try:
        chosen: object = await in_thread(classify, answer, keep_result=True)
    except (Exception, SystemExit) as error:
        mistake = f"raised {type(error).__name__}: {error}"
    else:
        if chosen is None or isinstance(chosen, Outcome):
            return chosen
        mistake = f"returned {type(chosen).__name__}. It must return an Outcome or None."
    return Outcome("unclear", f"HTTP {answer.status}, and classify {mistake}", answer)


def _leads_elsewhere(answer: Answer, url: str) -> bool:
    try:
        return server_of(answer.headers.get("location", "")).host != server_of(url).host
    except InvalidInputError:  # A path, on the same server.
        return False


def _checked_statuses(statuses: Collection[int]) -> frozenset[int]:
    is_right = isinstance(statuses, Collection) and all(
        isinstance(status, int) and 200 <= status < 600 for status in statuses
    )
    if not is_right:
        raise InvalidInputError(f"success must be statuses, such as [302]; got {statuses!r:.80}.")
    return frozenset(statuses)


def _checked_key_header(given: str, sendonce_server: bool) -> str:
    if not wire.is_header_name(given):
        raise InvalidInputError(f"key_header must be the name of a header; got {given!r:.80}.")
    name = given.lower()
    if name != wire.KEY and sendonce_server:
        raise InvalidInputError("A sendonce server reads Idempotency-Key, so leave out key_header.")
    if name != wire.KEY and (name in wire.SET_BY_US or name.startswith("content-")):
        raise InvalidInputError(f"key_header cannot be {given}, which has a meaning of its own.")
    return name


def _checked_base_url(url: object) -> str:
    wrong = "base_url must be a URL such as https://api.example.com/v1, without a query"
    if not isinstance(url, str) or not url.strip().lower().startswith(("http://", "https://")):
        raise InvalidInputError(f"{wrong}.")
    _, origin, path = parse_target(url)
    try:
        is_valid = "?" not in path and urlsplit(origin).hostname and urlsplit(origin).port != 0
    except ValueError as error:
        raise InvalidInputError(f"{wrong}: {error}.") from None
    if not is_valid:
        raise InvalidInputError(f"{wrong}.")
    return origin + path.rstrip("/")
