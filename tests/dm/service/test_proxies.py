"""Real nginx and Caddy in front of the service, with TLS and the settings of the manual."""

import os
import random
import shutil
import ssl
import subprocess
from contextlib import closing

import httpx
import pytest

from sendonce.dm.contract import MAX_FILE_BYTES
from sendonce.dm.service.http.rate_limiter import RateLimiter
from sendonce.dm.service.routes import events as route
from tests.server.wire import wait_until_listening
from tests.support.dm import PASSWORD, Caller, refusal, running
from tests.support.needs import need
from tests.support.servers import listening_socket
from tests.test_docs import ROOT, blocks

PAGE = ROOT / "docs/dm-hosting.md"
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl http2;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        {documented}
    }}
}}
"""
CADDY = """{{
    admin off
    auto_https off
}}
https://127.0.0.1:{port} {{
    bind 127.0.0.1
    tls cert.pem key.pem
{documented}
"""
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
    " -out cert.pem -subj /CN=dm -addext subjectAltName=IP:127.0.0.1"
)


@pytest.fixture(scope="module")
def dm(tmp_path_factory):
    with running(tmp_path_factory.mktemp("dm") / "dm.sqlite3") as service:
        yield service


@pytest.fixture(scope="module", params=["nginx", "caddy"])
def connect(request, dm, tmp_path_factory):
    """Makes a `Caller` that comes through the proxy, from the loopback address `source`."""
    name, folder = request.param, tmp_path_factory.mktemp("proxy")
    found = shutil.which(name) or shutil.which(f"/usr/sbin/{name}")
    program = need(found, name, f"sudo apt-get install {name}")
    subprocess.run(CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
    with listening_socket() as reserved:
        address = reserved.getsockname()
    if name == "nginx":
        template, (documented,) = NGINX, blocks(PAGE, "nginx")
        command = [program, "-p", folder, "-c", "conf", "-e", "log"]
    else:
        template, documented = CADDY, blocks(PAGE, "text")[0].removeprefix("dm.example.org {")
        command = [program, "run", "--config", "conf", "--adapter", "caddyfile"]
    documented = documented.replace("127.0.0.1:8470", dm.url.removeprefix("http://"))
    (folder / "conf").write_text(template.format(port=address[1], documented=documented))
    env = os.environ | dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(folder))
    trust = ssl.create_default_context(cafile=folder / "cert.pem")

    def caller(account=None, source="127.0.0.1"):
        transport = httpx.HTTPTransport(verify=trust, local_address=source)
        url = f"https://127.0.0.1:{address[1]}"
        return closing(Caller(url, account and account.id, account and account.token, transport))

    with subprocess.Popen(command, cwd=folder, env=env) as process:
        try:
            wait_until_listening(process, address)
            yield caller
        finally:
            process.kill()


def test_the_cookie_is_secure_and_links_name_the_site(connect, ada):
    with connect() as browser:
        answer = browser.post("/session", json={"id": ada.id, "password": PASSWORD})
        assert "; Secure" in answer.headers["set-cookie"]
        link = browser.post("/invitations", headers={"sendonce-owner": ada.id}).json()["url"]
        assert link.startswith(f"https://127.0.0.1:{browser.base_url.port}/#join=")
        assert browser.fetch("/ping", nonce="n") == {"service": "dm", "nonce": "n"}


def test_events_and_heartbeats_are_not_held_back(connect, ada, bob, monkeypatch):
    with connect(ada) as phone:
        with phone.events() as events:
            assert next(events)[1] == "ready"
            monkeypatch.setattr(route, "HEARTBEAT_SECONDS", 0.01)
            bob.send(ada, "One")
            last, _, message = next(event for event in events if event[1] == "message")
            assert (message["message_content"], next(events)[1]) == ("One", "heartbeat")
        bob.send(ada, "Two")
        with phone.events(last) as events:
            assert next(events)[2]["message_content"] == "Two"


def test_the_largest_file_passes_and_a_larger_one_gets_the_services_refusal(connect, ada):
    data = random.Random(0).randbytes(MAX_FILE_BYTES)
    with connect(ada) as phone:
        path = f"/files/{phone.upload(data)}"
        assert phone.get(path, headers={"range": "bytes=-300000"}).content == data[-300_000:]
        assert refusal(phone.put(path, content=data + b"!")) == (413, "body_too_large")


def test_a_repeat_is_replayed_and_a_version_comes_back_as_it_went(connect, ada, bob):
    with connect(ada) as phone:
        assert phone.send(bob, "Hi", key="once") == phone.send(bob, "Hi", key="once")
        version = phone.save_draft(bob, "One", 0).headers["etag"]
        assert phone.save_draft(bob, "Two", version).is_success
    assert bob.texts(ada) == ["Hi"]


def test_a_guesser_uses_up_only_their_own_attempts(connect, dm, monkeypatch):
    def guess(caller, number):
        headers = {"x-forwarded-for": f"127.0.1.{number}"}  # The proxy must not believe this.
        return caller.post("/invitations/check", json={"code": "x"}, headers=headers).status_code

    monkeypatch.setattr(dm.node, "guesses_by_client", RateLimiter(1, 60, "attempts"))
    with connect(source="127.0.0.2") as guesser, connect(source="127.0.0.3") as other:
        assert [guess(guesser, 1), guess(guesser, 2), guess(other, 1)] == [404, 429, 404]
