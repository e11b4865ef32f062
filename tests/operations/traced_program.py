"""Adds and sends under OpenTelemetry's SDK, and prints the spans. A provider is for the life of a
process, so this has one of its own.
"""

import json
import sys

from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sendonce import Destination, Http, MemoryStore, Outbox

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("shop")
context.attach(baggage.set_baggage("user", "private"))


def mail(attempt):
    with tracer.start_as_current_span("smtp"):
        pass
    raise ValueError(attempt.payload)


send = {
    "single": Http(sys.argv[1]),
    "batches": Http(sys.argv[1], sendonce_server=True),
    "bundles": Destination(Http(sys.argv[1]), bundle=10),
    "mail": mail,
}
outbox = Outbox(MemoryStore(), send)
for to, count in {"single": 1, "batches": 6, "bundles": 3, "mail": 1}.items():
    for _ in range(count):
        with tracer.start_as_current_span(f"add {to}") as span:
            item = outbox.add("POST /notes", "private", to=to, lane=to)
        assert item.trace_id == trace.format_trace_id(span.get_span_context().trace_id)
for _ in range(2):
    with tracer.start_as_current_span("add again"):
        outbox.add("POST /notes", 1, to="single", key="same-key", not_before=60)
with tracer.start_as_current_span("flush"):
    assert outbox.flush().sent == 10
print(json.dumps([json.loads(each.to_json()) for each in exporter.get_finished_spans()]))
