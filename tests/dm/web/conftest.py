import os

import pytest

from tests.dm.web.device import Tab, sign_in
from tests.support.browser import chromium
from tests.support.dm import running


@pytest.fixture(scope="module")
def browser(request):
    """Chromium's headless shell, if installed, takes half the time. It has no Background Sync."""
    with pytest.MonkeyPatch.context() as patch:
        if not (os.environ.get("CHROMIUM") or hasattr(request.module, "NEEDS_WHOLE_BROWSER")):
            patch.setenv("CHROMIUM", "chromium-headless-shell")
        with chromium() as launched:
            yield launched


class Gate:
    """While shut, the service takes no writes. Unlike a Playwright route, it holds a worker too."""

    is_shut = False

    def around(self, app):
        async def gated(scope, receive, send):
            if not (self.is_shut and scope.get("method") == "POST"):
                return await app(scope, receive, send)
            await send({"type": "http.response.start", "status": 503})
            return await send({"type": "http.response.body"})

        return gated


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def dm(tmp_path, gate):
    with running(tmp_path / "dm.sqlite3", wrap=gate.around) as service:
        yield service


@pytest.fixture
def ada(dm):
    return dm.person("ada", "Ada")


@pytest.fixture
def bob(dm, ada):
    """Who has written to Ada, so that she has a conversation."""
    bob = dm.person("bob", "Bob")
    bob.send(ada, "Hello")
    return bob


@pytest.fixture
def device(dm, new_context):
    """Opens the site in a fresh profile. No script may throw in it, whatever else goes wrong."""
    tabs = []

    def open_site(person=None, path="", worker=False, script=None, **options):
        context = new_context(service_workers="allow" if worker else "block", **options)
        context.clock.install()
        if person:
            sign_in(context, dm, person)
        if script:
            context.add_init_script(script)
        tabs.append(Tab(context, dm.url).open(path))
        if worker:
            tabs[-1].page.evaluate("navigator.serviceWorker.ready.then(() => {})")
        return tabs[-1]

    yield open_site
    assert [crash for tab in tabs for crash in tab.crashes] == []


@pytest.fixture
def tab(device, ada, bob):
    """Ada, in her conversation with Bob."""
    tab = device(ada, "c:bob")
    tab.shows(("Hello", ""))
    return tab
