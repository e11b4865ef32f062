"""A span for each attempt. It is imported only in a process that uses OpenTelemetry.

An attempt may come days after its `add`, so it starts a trace of its own, with a link to that one.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from sendonce import tracing
from sendonce.rules.destinations import split_destination
from sendonce.rules.item import Item
from sendonce.rules.outcome import Outcome
from sendonce.stores.base import Request
from sendonce.version import VERSION

_tracer = trace.get_tracer("sendonce", VERSION)


async def traced(request: Request, send: Callable[[], Awaitable[list[Outcome]]]) -> list[Outcome]:
    """A bundle is one attempt. A batch has a span of its own, above those of its attempts."""
    items, is_batch = request.items, len(request.items) > 1 and not request.bundle
    key = None if is_batch else (request.bundle or items[0]).key
    span = _start(request, Context(), key, items)
    parent = trace.set_span_in_context(span)
    attempts = [_start(request, parent, it.key, [it]) for it in items] if is_batch else [span]
    with ExitStack() as stack:
        # An exception's message may quote the payload, so only its type is recorded.
        stack.enter_context(
            trace.use_span(span, is_batch, record_exception=False, set_status_on_exception=False)
        )
        for each in attempts:
            stack.callback(each.end)
        tracing.request_headers.set(tracing.current_headers())  # For this task alone.
        try:
            outcomes = await send()
        except BaseException as error:
            for each in attempts:
                _fail(each, type(error).__name__)
            raise
        for each, outcome in zip(attempts, outcomes, strict=False):
            _describe(each, outcome)
        return outcomes


def _start(request: Request, parent: Context, key: str | None, items: Sequence[Item]) -> Span:
    name, origin = split_destination(request.destination)
    attributes = {
        "sendonce.key": key,
        "sendonce.to": name,
        "sendonce.origin": origin,
        "sendonce.items": len(items),
    }
    added_in = {item.trace["traceparent"]: item.trace for item in items if item.trace and key}
    return _tracer.start_span(
        f"{'send' if key else 'send batch'} {name}".strip(),
        parent,
        SpanKind.CLIENT,
        {name: value for name, value in attributes.items() if value},
        [Link(tracing.span_context_of(headers)) for headers in added_in.values()],
    )


def _describe(span: Span, outcome: Outcome) -> None:
    span.set_attribute("sendonce.outcome", outcome.label)
    if outcome.answer and outcome.answer.status:
        span.set_attribute("http.response.status_code", outcome.answer.status)
    if outcome.name not in ("sent", "withdrawn", "not_run"):
        _fail(span, outcome.label)


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)
