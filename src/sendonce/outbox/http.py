"""Sending items as HTTP requests."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import quote, urlsplit

from sendonce.errors import InvalidInputError, MisuseError
from sendonce.outbox.attempt import Attempt, BatchLimit, Transport
from sendonce.outbox.http_batch import Batcher, Prepared
from sendonce.outbox.http_client import HttpClient, PemFile
from sendonce.protocol import headers as wire
from sendonce.protocol.classify import classify_response
from sendonce.protocol.target import is_under, parse_target
from sendonce.rules.item import Answer
from sendonce.rules.outcome import Outcome
from sendonce.rules.policy import DAY, Duration, seconds

Headers = Mapping[str, str] | Callable[[Attempt], Mapping[str, str]]


class Http(Transport):
    """Sends each item to `base_url` with its `Idempotency-Key`.

    `headers` may be a function, called for each attempt, so that credentials stay out of the queue.
    Say `sendonce_server=True` if the server uses `sendonce.server`; for another, `key_lifetime`
    is how long it remembers a key. `classify` may return an outcome for an answer, or None to
    leave it to `classify_response`. `client_cert` is a PEM file that holds the key too.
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
        self._headers = headers if callable(headers) else wire.checked_headers(headers or {})
        self._sendonce_server = sendonce_server
        if key_lifetime is None:
            key_lifetime = math.inf if sendonce_server else DAY
        self._key_lifetime = seconds("key_lifetime", key_lifetime)
        self._classify = classify
        self._quote_key = quote_key
        self._written_at = written_at
        self._client = HttpClient(ca_bundle, client_cert, proxy)
        # A server stops a lane where the standard rules see a failure, which `classify` may not.
        can_batch = sendonce_server and batches and classify is None
        origin = parse_target(self.base_url).origin
        self._batcher = Batcher(self._client, origin) if can_batch else None
        # A user's own code may block.
        self.can_send_async = type(self) is Http and not callable(headers) and classify is None

    def check(self, kind: str) -> None:
        self._locate(kind)

    def key_lifetime_for(self, kind: str) -> float | None:
        return None if self._key_lifetime == math.inf else self._key_lifetime

    def __call__(self, attempt: Attempt) -> Outcome:
        request = self._request_for(attempt)
        if isinstance(request, Outcome):
            return request
        method, url, headers = request
        if attempt.is_file:
            headers["content-length"] = str(attempt.size)
        body = attempt.chunks() if attempt.is_file else attempt.body
        started = time.monotonic()
        answer = self._client.exchange(method, url, headers, body, attempt.timeout)
        return self._after_lone_request(attempt, answer, started)

    async def send_async(self, attempt: Attempt) -> Outcome:
        request = self._request_for(attempt)
        if isinstance(request, Outcome):
            return request
        started = time.monotonic()
        answer = await self._client.exchange_async(*request, attempt.body, attempt.timeout)
        return self._after_lone_request(attempt, answer, started)

    def batch_limit(self, destination: str) -> BatchLimit | None:
        return self._batcher.limit() if self._batcher else None

    def send_batch(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        assert self._batcher is not None
        answers = self._batcher.exchange(attempts, self._request_for)
        return [
            answer if isinstance(answer, Outcome) else self._outcome(attempt, answer)
            for attempt, answer in zip(attempts, answers, strict=True)
        ]

    def _request_for(self, attempt: Attempt) -> Prepared | Outcome:
        """The method, URL and headers; or else why nothing can be sent."""
        try:
            method, url = self._locate(attempt.kind)
        except InvalidInputError as error:
            return Outcome.refused(str(error))
        try:
            return method, url, self._headers_for(attempt)
        except Exception as error:
            return Outcome.postponed(f"The headers function raised {type(error).__name__}: {error}")

    def _locate(self, kind: str) -> tuple[str, str]:
        """The method and URL. A whole URL must be under the base, which the credentials are for."""
        method, origin, path = parse_target(kind)
        if not origin:
            return method, self.base_url + path
        url = origin + path
        if not is_under(url, self.base_url):
            raise InvalidInputError(f"{url.partition('?')[0]} is not under {self.base_url}.")
        return method, url

    def _headers_for(self, attempt: Attempt) -> dict[str, str]:
        given = self._headers
        headers = {
            "content-type": attempt.content_type,
            **(wire.checked_headers(given(attempt)) if callable(given) else given),
            **attempt.headers,
            wire.KEY: f'"{attempt.key}"' if self._quote_key else attempt.key,
        }
        if attempt.is_file:
            headers["content-type"] = attempt.content_type
        if self._written_at:
            headers[wire.WRITTEN_AT] = wire.format_written_at(attempt.written_at)
        if self._sendonce_server:
            headers[wire.EXPECT] = "echo"
            if attempt.owner is not None:
                headers[wire.OWNER] = quote(attempt.owner, safe=":@")
        return headers

    def _after_lone_request(
        self, attempt: Attempt, answer: Answer | Outcome, started: float
    ) -> Outcome:
        if isinstance(answer, Outcome):
            return answer
        if self._batcher and wire.KEY in answer.headers:
            self._batcher.note_answer(answer, [attempt], started)
        return self._outcome(attempt, answer)

    def _outcome(self, attempt: Attempt, answer: Answer) -> Outcome:
        chosen = self._classify(answer) if self._classify else None
        if not isinstance(chosen, Outcome | None):
            raise MisuseError("classify must return an Outcome or None.")
        return chosen or classify_response(
            answer,
            now=time.time(),
            must_echo=attempt.key if self._sendonce_server else None,
            plain_http=self.base_url.startswith("http:"),
            may_be_running=not self._sendonce_server and attempt.may_be_running,
        )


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
