"""Sending items as HTTP requests."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from urllib.parse import quote, urlsplit

from sendonce.errors import InvalidInputError, MisuseError
from sendonce.protocol import headers as wire
from sendonce.protocol.classify import classify_response
from sendonce.protocol.target import is_under, parse_target
from sendonce.rules.item import Answer
from sendonce.rules.outcome import Outcome
from sendonce.rules.policy import DAY, Duration, seconds
from sendonce.stores.base import BatchLimit
from sendonce.transports.base import Attempt, Transport
from sendonce.transports.batches import Batcher, Prepared
from sendonce.transports.functions import UserFunction
from sendonce.transports.http_client import HttpClient, PemFile
from sendonce.transports.threads import in_thread, start_on_shared_loop

Headers = Mapping[str, str] | Callable[[Attempt], Mapping[str, str] | Awaitable[Mapping[str, str]]]


class Http(Transport):
    """The `send` for a web API. Each request carries the item's key as `Idempotency-Key`.

    Args:
        base_url: What the path in an item's kind is added to, such as "https://example.com/v1".
        headers: A mapping, or a function of the attempt, plain or async. They are never stored, so
            credentials belong here. If the function raises, nothing is sent.
        sendonce_server: The server uses `sendonce.server`, so it echoes keys and keeps them.
        key_lifetime: How long the server remembers a key. The default is 24 hours, or no limit
            with `sendonce_server`.
        classify: A function from an `Answer` to an `Outcome`, or to None for the usual meaning.
        quote_key: Send the key in double quotes, as the IETF draft writes it.
        written_at: Send the `Written-At` header.
        batches: Send a backlog in batches, where a sendonce server offers them.
        ca_bundle: A PEM file of certificates to trust besides the system's.
        client_cert: A PEM file with a client certificate and its key.
        proxy: A proxy's URL, which may hold a user name and password.
    """

    def __init__(
        self,
        base_url: str,
        *,
        headers: Headers | None = None,
        sendonce_server: bool = False,
        key_lifetime: Duration | None = None,
        classify: Callable[[Answer], Outcome | None] | None = None,
        quote_key: bool = False,
        written_at: bool = True,
        batches: bool = True,
        ca_bundle: PemFile | None = None,
        client_cert: PemFile | None = None,
        proxy: str | None = None,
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
        self._quote_key = quote_key
        self._written_at = written_at
        self.client = HttpClient(ca_bundle, client_cert, proxy)
        # A server stops a lane where the standard rules see a failure, which `classify` may not.
        can_batch = sendonce_server and batches and classify is None
        origin = parse_target(self.base_url).origin
        self._batcher = Batcher(origin) if can_batch else None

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

    async def _send(self, attempt: Attempt) -> Outcome:
        request = await self._request_for(attempt)
        if isinstance(request, Outcome):
            return request
        method, url, headers = request
        if not attempt.is_in_memory:
            headers["content-length"] = str(attempt.size)
        body = attempt.body if attempt.is_in_memory else _streamed(attempt)
        started = time.monotonic()
        answer = await self.client.exchange(method, url, headers, body, attempt.timeout)
        if isinstance(answer, Outcome):
            return answer
        if self._batcher and wire.KEY in answer.headers:
            self._batcher.note_answer(answer, [attempt], started)
        chosen = await in_thread(self._classify, answer) if self._classify else None
        if not isinstance(chosen, Outcome | None):
            raise MisuseError("classify must return an Outcome or None.")
        return chosen or self._outcome(attempt, answer)

    async def _send_batch(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        assert self._batcher is not None
        answers = await self._batcher.exchange(self.client, attempts, self._request_for)
        return [
            answer if isinstance(answer, Outcome) else self._outcome(attempt, answer)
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
        headers = {
            "content-type": attempt.content_type,
            **given,
            **attempt.headers,
            wire.KEY: f'"{attempt.key}"' if self._quote_key else attempt.key,
        }
        if attempt.is_file:
            headers["content-type"] = attempt.content_type
        if self._written_at:
            headers[wire.WRITTEN_AT] = wire.format_written_at(attempt.written_at)
        if self.sendonce_server:
            headers[wire.EXPECT] = "echo"
            if attempt.owner is not None:
                headers[wire.OWNER] = quote(attempt.owner, safe=":@")
        return headers

    def _outcome(self, attempt: Attempt, answer: Answer) -> Outcome:
        return classify_response(
            answer,
            now=time.time(),
            must_echo=attempt.key if self.sendonce_server else None,
            plain_http=self.base_url.startswith("http:"),
            may_be_running=not self.sendonce_server and attempt.may_be_running,
            may_be_deleted=not self.sendonce_server
            and attempt.may_have_run
            and parse_target(attempt.kind).method == "DELETE",
        )


async def _streamed(attempt: Attempt) -> AsyncIterator[bytes]:
    """A large body, read from the store off the event loop."""
    chunks = attempt.chunks()
    while (chunk := await in_thread(next, chunks, None)) is not None:
        yield chunk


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
