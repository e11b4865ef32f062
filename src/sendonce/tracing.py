"""OpenTelemetry's context, as an item stores it and a request carries it.

A program that traces has imported OpenTelemetry already, so one that has not never loads it.
Only W3C Trace Context is passed on. Baggage can hold private data, and servers may be strangers'.
"""

import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext

# The headers that tell a server of the span of the request that is being made.
request_headers: ContextVar[dict[str, str] | None] = ContextVar("request_headers", default=None)


def is_in_use() -> bool:
    """Whether this process has set up a provider of traces."""
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    unset = trace.ProxyTracerProvider, trace.NoOpTracerProvider
    return not isinstance(trace.get_tracer_provider(), unset)


def current_headers() -> dict[str, str] | None:
    """`traceparent` and `tracestate` for the current span; None if there is none."""
    # Frameworks import it even where nobody traces, so this look must be quick.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span is None or not current_span().get_span_context().is_valid:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers


def span_context_of(headers: dict[str, str]) -> "SpanContext":
    """The reverse of `current_headers`."""
    from opentelemetry.trace import get_current_span
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return get_current_span(TraceContextTextMapPropagator().extract(headers)).get_span_context()
