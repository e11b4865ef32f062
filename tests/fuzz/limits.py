"""Each stated limit, from just below and from far above: python -m tests.fuzz.limits CASE

A case runs under a cap on memory and CPU time, which an input far above would break if it were
read whole.
"""

import asyncio
import gzip
import hashlib
import io
import itertools
import json
import re
import resource
import sys
import tempfile
import zlib
from contextlib import contextmanager
from pathlib import Path

import httpx

from sendonce import Http, InvalidInputError, Outbox, Outcome
from sendonce.server import Receiver, Response, no_accounts
from sendonce.server.batch import BATCH_PATH
from tests.support.servers import serving

MIB = 1024 * 1024
MEMORY_CAP = 512 * MIB
CPU_SECONDS_CAP = 20
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


@contextmanager
def refused(words):
    try:
        yield
    except InvalidInputError as error:
        assert words in str(error) and len(str(error)) < 1000, str(error)[:1000]
    else:
        raise AssertionError(f"Not refused: {words}")


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


class Endless(io.RawIOBase):
    def readable(self):
        return True

    def readinto(self, buffer):
        return len(buffer)


@contextmanager
def receiving(folder):
    """Yields an outbox, and a function that posts straight to its server."""
    routes = {
        "POST /size": lambda tx, request: len(request.body),
        "POST /answer": lambda tx, request: Response(b"x" * request.json()),
    }
    with serving(Receiver(f"{folder}/server", routes, owner=no_accounts)) as url:
        numbers = itertools.count()

        def post(path, body, **more):
            given = {"content-type": "application/json", "idempotency-key": str(next(numbers))}
            given |= {name.replace("_", "-"): value for name, value in more.items()}
            return httpx.post(url + path, content=body, headers=given, timeout=60, trust_env=False)

        yield Outbox(f"{folder}/outbox", Http(url, sendonce_server=True)), post


def delivered(outbox, item):
    outbox.flush(item.owner)
    item = outbox.get(item.key, owner=item.owner)
    assert item.status == "sent", item.last_error
    return item.answer


@case
def payload_size(folder):
    with receiving(folder) as (outbox, _):
        for payload in ("x" * (8 * MIB - 2), [0.5] * (2 * MIB - 1)):
            assert delivered(outbox, outbox.add("/size", payload)).json() > 8 * MIB - 4
        laughs = 0
        for _ in range(30):
            laughs = [laughs] * 10
        for payload in ("x" * (8 * MIB - 1), ["x" * MIB] * 10_000, laughs):
            with refused("8 MiB"):
                outbox.add("/size", payload)


@case
def payload_with_huge_parts_that_repeat(folder):
    outbox = Outbox(f"{folder}/outbox")
    for part in ({"k" * MIB: 0}, 10**4000, "\0" * MIB, "é" * MIB):
        with refused("8 MiB"):
            outbox.add("/size", [part] * 1_000_000)


@case
def payload_depth(folder):
    with receiving(folder) as (outbox, _):
        assert delivered(outbox, outbox.add("/size", nested(64))).json() == 128
        for depth in (65, 1_000_000):
            with refused("64"):
                outbox.add("/size", nested(depth))


@case
def file_size(folder):
    def send(attempt):
        return Outcome.sent(sum(map(len, attempt.chunks())))

    outbox = Outbox(f"{folder}/outbox", send)
    assert delivered(outbox, outbox.add_file("/", bytes(100 * MIB))).json() == 100 * MIB
    with refused("100 MiB"):
        outbox.add_file("/", io.BufferedReader(Endless()))


@case
def keys_names_and_headers(folder):
    most = {"key": "k" * 128, "lane": "l" * 255, "owner": "é" * 255, "headers": {"x": "v" * 7999}}
    with receiving(folder) as (outbox, post):
        assert delivered(outbox, outbox.add("/size?" + "q" * 7994, 1, **most)).json() == 1
        huge = "x" * (50 * MIB)
        for option, words in (("key", "128"), ("lane", "255"), ("owner", "255")):
            for value in (most[option] + "x", huge):
                with refused(words):
                    outbox.add("/size", 1, **{option: value})
        with refused("8000"):
            outbox.add("/size", 1, headers={"x": huge})
        with refused("8000"):
            outbox.add("/" + huge, 1)
        assert post("/size", b"1", idempotency_key="k" * 255).status_code == 200
        for length in (256, 50_000):
            assert post("/size", b"1", idempotency_key="k" * length).json()["code"] == "invalid_key"


@case
def request_body(folder):
    with receiving(folder) as (_, post):
        assert post("/size", bytes(16 * MIB), content_type="text/plain").json() == 16 * MIB
        assert post("/size", bytes(16 * MIB + 1), content_type="text/plain").status_code == 413
        for depth in (128, 129, 8 * MIB):  # Too deep for us to parse is still the app's to judge.
            assert post("/size", b"[" * depth + b"]" * depth).json() == 2 * depth


@case
def request_body_of_many_fractions(folder):
    with receiving(folder) as (_, post):
        body = b"[" + b"0.5," * (4 * MIB - 1) + b"0]"
        assert post("/size", body).json() == len(body)


@case
def endless_request_body(folder):
    app = Receiver(f"{folder}/server", {"POST /": lambda tx, request: 1}, owner=no_accounts)

    async def status_for(path):
        async def receive():
            return {"type": "http.request", "body": bytes(65536), "more_body": True}

        async def send(message):
            heard.append(message)

        heard = []
        scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
        await app({**scope, "headers": [(b"idempotency-key", b"k")]}, receive, send)
        return heard[0]["status"]

    assert [asyncio.run(status_for(path)) for path in ("/", BATCH_PATH)] == [413, 413]


@case
def answer_size(folder):
    with receiving(folder) as (outbox, post):
        for size, is_cut in ((65536, False), (MIB, True)):
            answer = delivered(outbox, outbox.add("/answer", size))
            assert (len(answer.body), answer.truncated) == (65536, is_cut)
        for size in (MIB + 1, 100 * MIB):
            assert post("/answer", b"%d" % size).json()["code"] == "answer_too_large"


@case
def endless_answer(folder):
    async def app(scope, receive, send):
        if scope["type"] == "http":
            is_packed = scope["path"] == "/packed"
            pieces = gzip_bomb() if is_packed else itertools.repeat(bytes(65536))
            headers = [(b"content-encoding", b"gzip")] if is_packed else []
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await receive()
            gone = asyncio.ensure_future(receive())
            while not gone.done():
                await send({"type": "http.response.body", "body": next(pieces), "more_body": True})
                await asyncio.sleep(0)

    with serving(app) as url:
        outbox = Outbox(f"{folder}/outbox", Http(url))
        for path in ("/plain", "/packed"):
            assert len(delivered(outbox, outbox.add(path, 1)).body) == 65536


def gzip_bomb():
    """Each piece unpacks to 1 MiB."""
    packer = zlib.compressobj(wbits=31)
    yield packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    yield from itertools.repeat(packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH))


@case
def batch_size(folder):
    def batch_of(count, body=0):
        entry = {"method": "POST", "path": "/size", "body": body}
        entries = [{**entry, "key": f"{count}.{number}"} for number in range(count)]
        return json.dumps({"requests": entries}).encode()

    with receiving(folder) as (_, post):
        assert len(post(BATCH_PATH, batch_of(1000)).json()["responses"]) == 1000
        for count in (1001, 10_000):
            assert post(BATCH_PATH, batch_of(count)).status_code == 413
        full = batch_of(1, "x" * (MIB - len(batch_of(1, ""))))
        assert post(BATCH_PATH, gzip.compress(full), content_encoding="gzip").status_code == 200
        for body in (gzip.compress(full + b" "), b"".join(itertools.islice(gzip_bomb(), 1000))):
            assert post(BATCH_PATH, body, content_encoding="gzip").status_code == 413


@case
def dm_message(folder):
    from tests.support.dm import running

    with running(f"{folder}/dm") as dm:
        ada, bob = dm.person("ada"), dm.person("bob")
        link = {"url": "https://files.test/a"}
        for field, most, over in [
            ("text", "😀" * 100_000, ["x" * 100_001, "x" * 1_500_000]),
            ("attachments", [link] * 20, [[link] * 21, [link] * 50_000]),
            ("metadata", {"a": nested(63)}, [{"a": nested(64)}, {"a": nested(500)}]),
            ("metadata", {"a": "x" * 65_528}, [{"a": "x" * 65_529}, {"a": [0.5] * 400_000}]),
        ]:
            ada.send(bob, **{field: most})
            for value in over:
                assert ada.try_send(bob, **{field: value}).status_code in (400, 422), field
        assert len(bob.messages(ada)) == 4
        for size, is_taken in ((25 * MIB, True), (25 * MIB + 1, False)):
            name = hashlib.sha256(bytes(size)).hexdigest()
            answer = ada.put(f"/files/{name}", content=bytes(size))
            assert answer.is_success if is_taken else answer.status_code == 413


def _cap_this_process():
    """On top of what is mapped already: importing pyreqwest reserves 1 GiB, and uses little."""
    mapped = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (mapped + MEMORY_CAP,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS_CAP,) * 2)


if __name__ == "__main__":
    _cap_this_process()
    with tempfile.TemporaryDirectory() as scratch:
        CASES[sys.argv[1]](scratch)
    used = resource.getrusage(resource.RUSAGE_SELF)
    print(f"{used.ru_utime + used.ru_stime:.1f} CPU seconds, {used.ru_maxrss // 1024} MiB at most")
