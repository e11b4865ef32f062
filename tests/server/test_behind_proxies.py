"""The fronts behind PgBouncer in transaction mode, and behind nginx under a path prefix."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.server.apps import receiver
from tests.server.test_every_front import FRONTS, Api, Write
from tests.server.wire import wait_until_listening
from tests.support.needs import need
from tests.support.servers import listening_socket, serving, url_of

NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen {address}; location /shop/ {{ proxy_pass {upstream}/; }} }}
}}
"""


def sends_replays_and_withdraws(api):
    sent, withdrawn = Write(api), Write(api)
    assert (sent(act="answer 403").status, sent().status, sent().is_replay) == (403, 201, True)
    assert (sent.withdraw().name, withdrawn.withdraw().name) == ("recorded", "withdrawn")
    assert withdrawn().code == (410, "key_withdrawn")
    return sent.key, withdrawn.key


@pytest.mark.parametrize("front", FRONTS)
def test_behind_pgbouncer(front, pgbouncer_url, tmp_path):
    api = Api(front, pgbouncer_url, tmp_path)
    with api.nodes[0], closing(api.nodes[1]._listener), ThreadPoolExecutor(4) as pool:
        for sent, withdrawn in pool.map(sends_replays_and_withdraws, [api] * 8):
            assert (api.rows(sent), api.rows(withdrawn)) == ([1], [])


def test_behind_nginx_under_a_prefix(tmp_path):
    nginx = need(
        shutil.which("nginx") or shutil.which("/usr/sbin/nginx"),
        "nginx",
        "sudo apt-get install nginx",
    )
    with listening_socket() as reserved:
        url, address = url_of(reserved), reserved.getsockname()
    with serving(receiver(str(tmp_path / "app.db"))) as upstream:
        (tmp_path / "conf").write_text(NGINX.format(address=url[7:], upstream=upstream))
        with subprocess.Popen([nginx, "-p", tmp_path, "-c", "conf", "-e", "log"]) as process:
            try:
                wait_until_listening(process, address)
                node = SimpleNamespace(url=f"{url}/shop", process=process)
                sends_replays_and_withdraws(SimpleNamespace(nodes=[node]))
            finally:
                process.kill()
