import pytest

from sendonce import InvalidInputError
from sendonce.protocol.fingerprint import fingerprint


def of(body, content_type="application/json", path="/a", query=""):
    return fingerprint("POST", path, query, {"content-type": content_type}, body)


def test_json_is_compared_by_value():
    assert of(b'{"a": 1.50, "b": [1.0]}') == of(b'\xef\xbb\xbf{"b":[1],"\\u0061":15e-1}')
    different = [b"1", b'"1"', b"true", b"1.000000000000000000001", b"[1]"]
    assert len(set(map(of, different))) == len(different)


def test_the_path_and_the_query_count_and_do_not_run_together():
    assert len({of(b"1"), of(b"1", path="/ab"), of(b"1", query="b")}) == 3


def test_multipart_is_compared_by_its_parts():
    def form(boundary, text):
        body = f"--{boundary}\r\n\r\n{text}\r\n--{boundary}--\r\n".encode()
        return of(body, f'multipart/form-data; boundary="{boundary}"')

    assert form("one", "text") == form("two", "text") != form("two", "other")


def test_a_malformed_boundary_is_bad_input():
    with pytest.raises(InvalidInputError, match="boundary"):
        of(b"", "multipart/mixed; boundary*=ut%00-8''x")
