"""What the stores in v1/ hold. The script that made them and the tests that open them share it."""

from pathlib import Path

from sendonce.server import Request

FOLDER = Path(__file__).with_name("v1")
MADE_AT = 1_800_000_000.0

ODD_VALUES = {"text": "café 😀 \0", "big": 2**63, "fraction": 0.1, "nothing": None}
LARGE_PAYLOAD = {"text": "large " * 1000}
FILE = bytes(range(256)) * 1025  # Just over one stored part.


def keyed(key, body, content_type="application/json", owner="ada"):
    headers = {"idempotency-key": key, "content-type": content_type}
    return Request("POST", "/notes", headers, body, "draft=1", owner)


def form(boundary):
    body = f"--{boundary}\r\n\r\nwords\r\n--{boundary}--\r\n".encode()
    return keyed("form", body, f"multipart/form-data; boundary={boundary}")


# Each as it was first sent, and as a retry might spell it. They pin the fingerprint.
REQUESTS = [
    (
        keyed("json", '{"a": [1, 2.5, 1e30, 0.10000000000000000001], "é": true}'.encode()),
        keyed("json", b'{"\\u00e9":true,"a":[1.0,2.50,10e29,0.100000000000000000010]}'),
    ),
    (keyed("json", b"{}", owner="bob"), keyed("json", b"{ }", owner="bob")),
    (keyed("bytes", b"\x00\xff", "image/png"), keyed("bytes", b"\x00\xff", "image/png")),
    (form("first"), form("second")),
]
ERASED = keyed("erased", b"{}")
