"""Traces, as OpenTelemetry's SDK records them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from sendonce.server import Receiver, no_accounts
from tests.support.servers import serving


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The spans of traced_program.py, and the headers of each request that it made."""
    requests, folder = [], tmp_path_factory.mktemp("traces")
    receiver = Receiver(folder / "db", {"POST /notes": lambda *_: None}, owner=no_accounts)

    async def app(scope, receive, send):
        if scope["type"] == "http":
            requests.append({name.decode(): value.decode() for name, value in scope["headers"]})
        await receiver(scope, receive, send)

    with serving(app) as url:
        program = Path(__file__).with_name("traced_program.py")
        return json.loads(subprocess.check_output([sys.executable, program, url])), requests


def named(run, name):
    return [span for span in run[0] if span["name"] == name]


def links(spans):
    return [link["context"]["span_id"] for span in spans for link in span["links"]]


@pytest.mark.parametrize("to", ["single", "batches", "bundles", "mail"])
def test_each_attempt_is_linked_to_its_add(run, to):
    adds = [span["context"]["span_id"] for span in named(run, f"add {to}")]
    assert sorted(links(named(run, f"send {to}"))) == sorted(adds)


def test_each_request_carries_its_span_and_traces_split_no_batch_or_bundle(run):
    roots = [span for span in run[0] if span["name"].startswith("send") and not span["parent_id"]]
    expected = [
        [span["context"]["trace_id"][2:], span["context"]["span_id"][2:]]
        for span in roots
        if span["name"] != "send mail"
    ]
    assert sorted(each["traceparent"].split("-")[1:3] for each in run[1]) == sorted(expected)
    [batch], [bundle] = named(run, "send batch batches"), named(run, "send bundles")
    assert [span["attributes"]["sendonce.items"] for span in (batch, bundle)] == [5, 3]
    assert named(run, "send single")[0]["attributes"]["sendonce.outcome"] == "sent"


def test_a_function_runs_in_its_span_and_nothing_private_is_recorded(run):
    [attempt], [inner] = named(run, "send mail"), named(run, "smtp")
    assert inner["parent_id"] == attempt["context"]["span_id"]
    assert attempt["status"]["status_code"] == "ERROR"
    assert attempt["attributes"]["error.type"] == "ValueError"
    assert "private" not in json.dumps(run)


def test_a_program_that_does_not_trace_never_loads_it():
    code = (
        "import sys, sendonce as s; o = s.Outbox(s.MemoryStore(), lambda a: 'sent');"
        "o.add('x', 1); assert o.flush().sent; assert 'opentelemetry' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
