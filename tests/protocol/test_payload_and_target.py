import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sendonce import InvalidInputError
from sendonce.protocol.payload import encode_payload
from sendonce.protocol.target import origin_of, parse_target

_SCALARS = st.none() | st.booleans() | st.integers() | st.text()
_JSON = st.recursive(
    _SCALARS | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(_JSON)
def test_another_parser_reads_back_exactly_what_was_encoded(payload):
    assert repr(json.loads(encode_payload(payload))) == repr(payload)


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("/sales", ("POST", "", "/sales")),
        (" put  /a.b/..c?next=/../x ", ("PUT", "", "/a.b/..c?next=/../x")),
        ("DELETE HTTPS://API.example:8443/A", ("DELETE", "https://api.example:8443", "/A")),
    ],
)
def test_a_kind_is_a_method_and_a_path_or_url(kind, target):
    assert parse_target(kind) == target
    assert origin_of(kind) == target[1]


@pytest.mark.parametrize(
    "kind", ["sales", "PO\u212aT /a", "POST", "/a b", "/a#b", "/a\\b", "/a/..", "/a/.%2E/b"]
)
def test_a_kind_that_is_no_request_is_refused(kind):
    with pytest.raises(InvalidInputError):
        parse_target(kind)
