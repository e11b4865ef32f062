"""Flask and Django under gunicorn, directly and behind nginx."""

import hashlib
import os
import random
import re
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest

from sendonce import Form, Http
from tests.http.helpers import keep_flushing, send_one
from tests.support.needs import need
from tests.support.servers import ServerProcess, eventually, url_of

ROOT = Path(__file__).parents[2]
SECRET = re.search(r"whsec_[^\"]+", (ROOT / "tests/http/apps.py").read_text())[0]
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; client_max_body_size 8m;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path other; uwsgi_temp_path other; scgi_temp_path other;
  server {{
    listen {plain} reuseport; listen {tls} reuseport ssl;
    ssl_certificate {cert}; ssl_certificate_key {key};
    location / {{ proxy_pass {app}; }}
  }}
}}
"""


@pytest.fixture(scope="module")
def gunicorn():
    arguments = "-m gunicorn --bind fd://{fd} --log-level error tests.http.apps:application()"
    with ServerProcess(*arguments.split(), cwd=ROOT) as server:
        yield server.url


@pytest.fixture(scope="module")
def nginx(gunicorn, self_signed, tmp_path_factory):
    found = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    program, folder = need(found, "nginx", "apt install nginx"), tmp_path_factory.mktemp("nginx")
    cert, key = self_signed("server", "-addext subjectAltName=IP:127.0.0.1")
    with socket.socket() as plain, socket.socket() as tls:
        for each in (plain, tls):  # They keep their ports free for nginx.
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
            each.bind(("127.0.0.1", 0))
        hosts = {"plain": url_of(plain)[7:], "tls": url_of(tls)[7:]}
        (folder / "nginx.conf").write_text(NGINX.format(**hosts, cert=cert, key=key, app=gunicorn))
        command = [program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
        with subprocess.Popen(command) as process:
            eventually(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
            assert process.poll() is None
            yield SimpleNamespace(url=url_of(plain), tls_url=f"https://{hosts['tls']}", cert=cert)
            process.kill()


@pytest.fixture(params=["gunicorn", "nginx", "nginx with TLS"])
def outbox(request, make, gunicorn):
    if request.param == "gunicorn":
        return make(gunicorn)
    nginx = request.getfixturevalue("nginx")
    return (
        make(nginx.url) if request.param == "nginx" else make(nginx.tls_url, ca_bundle=nginx.cert)
    )


each_app = pytest.mark.parametrize("app", ["", "/django"], ids=["Flask", "Django"])


@each_app
def test_each_usual_answer_makes_one_copy(outbox, gunicorn, clock, app, request):
    keys = [outbox.add(f"{app}/{how}", 1).key for how in ("ok", "empty", "redirect", "page")]
    keep_flushing(outbox, clock)
    shown = [outbox.get(key).reason or outbox.get(key).status for key in keys]
    assert shown == ["sent", "sent", "unclear", "sent" if "TLS" in request.node.name else "unclear"]
    for key in keys:
        with urllib.request.urlopen(f"{gunicorn}/copies/{key}") as copies:
            assert copies.read() == b"1"


@each_app
def test_forms_arrive_as_they_were_written(outbox, tmp_path, app):
    fields = {"title": ["Roof & gutter \u2713"], "tags[]": ["a=1", ""], "note": ['"\r\n--x\r\n']}
    item = send_one(outbox, f"{app}/form", Form(fields))
    assert item.answer.json() == {"fields": fields, "files": {}}

    content, photo = random.Random(1).randbytes(1_500_000), tmp_path / "caf\xe9 roof.jpg"
    photo.write_bytes(content)
    evil = ('x"; name="admin"\r\n\r\n', b"")
    got = send_one(outbox, f"{app}/form", Form(fields, photo=photo, other=evil)).answer.json()
    assert (got["fields"], set(got["files"])) == (fields, {"photo", "other"})
    assert got["files"]["photo"] == [photo.name, hashlib.sha256(content).hexdigest()]


def test_an_upload_that_is_too_large_is_refused_at_the_first_try(outbox):
    item = send_one(outbox, "/form", Form(photo=("a.jpg", bytes(17 << 20))))
    assert (item.reason, item.answer.status) == ("refused", 413)


def test_the_docs_sign_webhooks_as_the_standards_own_library_checks_them(make, nginx):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.DOTALL)
    example = next(block for block in blocks if "webhook-signature" in block)
    exec(example.partition("\nhooks = ")[0], names := {})
    outbox = make(Http.any_url(headers=names["sign"], allow_private=True))
    url, event = f"{nginx.url}/webhook", {"type": "order.paid", "name": "Zo\xeb"}
    names["secrets"][url] = SECRET
    assert send_one(outbox, url, event).answer.json() == event
    names["secrets"][url] = "whsec_YW5vdGhlcg=="
    assert send_one(outbox, url, event).reason == "refused"
