"""What is served outside /api/v1."""

import re

import pytest

import sendonce.js
from sendonce.dm.service.routes import website
from tests.support.dm import refusal, running
from tests.support.servers import eventually


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    for name in ("index.html", "sw.js", "app.webmanifest", "types.d.ts", "code.py"):
        (folder / name).write_text(f"{name} " * 100)
    return folder


@pytest.fixture(scope="module")
def dm(folder, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(website.FOLDERS, "/", folder)
        with running(tmp_path_factory.mktemp("dm") / "dm.sqlite3") as service:
            yield service


@pytest.fixture
def get(dm):
    stranger = dm.caller()
    return lambda path, **headers: stranger.get(dm.url + path, headers=headers)


def test_the_page_is_compressed_revalidated_and_runs_only_its_own_scripts(get):
    page = get("/")
    assert page.text.startswith("index.html")
    assert (page.headers["content-encoding"], page.headers["cache-control"]) == ("gzip", "no-cache")
    assert "default-src 'none'; script-src 'self';" in page.headers["content-security-policy"]
    assert get("/", **{"if-none-match": page.headers["etag"]}).status_code == 304
    assert "content-encoding" not in get("/", **{"accept-encoding": "identity"}).headers


def test_the_outbox_and_the_worker_are_served_as_scripts_and_no_source_is(get):
    assert get("/sendonce/index.js").content == (sendonce.js.folder() / "index.js").read_bytes()
    assert "javascript" in get("/sw.js").headers["content-type"]
    assert get("/app.webmanifest").headers["content-type"] == "application/manifest+json"
    for path in ("/code.py", "/sendonce/__init__.py", "/sendonce/%2e%2e/errors.py"):
        assert refusal(get(path)) == (404, "not_found")


def test_the_site_lists_what_to_keep_offline_and_tells_of_a_change(get, folder):
    site = get("/site.json").json()
    assert {path for path in site["files"] if "/sendonce/" not in path} == {"/", "/app.webmanifest"}
    assert {get(path).status_code for path in site["files"]} == {200}
    (folder / "sw.js").write_text("A new release")
    assert get("/site.json").json()["version"] != site["version"]


def test_the_api_page_lists_the_routes_and_loads_nothing(get):
    page = get("/api/docs").text
    assert "PUT /api/v1/conversations/{address}/draft" in page and "If-Match" in page
    assert not re.search("<script|<link|src=|https?://", page)


def test_metrics_need_a_token_and_name_nobody(dm, get, ada, bob):
    ada.send(bob, "Hi"), bob.messages(ada), get(f"/no/such/{ada}")
    assert get("/healthz").json() == {"status": "ok"}
    assert ada.head(f"{dm.url}/healthz").status_code == 200
    assert refusal(get("/metrics")) == (401, "unauthenticated")

    metrics = ada.get(f"{dm.url}/metrics").text
    route = 'route="/api/v1/conversations/{address}/messages"'
    assert f'_count{{method="POST",{route},status="201"}}' in metrics
    assert f'_count{{method="GET",{route},status="200"}}' in metrics
    assert ada.id not in metrics and bob.id not in metrics


def test_the_service_outlives_its_database(postgres, postgres_url):
    with running(postgres_url) as dm:
        ada = dm.person("ada")
        postgres.stop()
        try:
            assert refusal(ada.get(f"{dm.url}/healthz")) == (503, "unavailable")
            assert refusal(ada.try_send(ada, "Hi", key="k")) == (503, "unavailable")
        finally:
            postgres.start()
        assert eventually(lambda: ada.try_send(ada, "Hi", key="k").is_success)
        assert ada.texts(ada) == ["Hi"]
