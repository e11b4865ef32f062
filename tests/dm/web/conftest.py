import os
from contextlib import ExitStack

import pytest

from tests.dm.web.device import Tab, sign_in
from tests.dm.web.proxy import Proxy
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


@pytest.fixture
def dm(tmp_path):
    with running(tmp_path / "dm.sqlite3") as service:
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
    """Opens the site in a fresh profile, behind a proxy of its own. No script may throw in it."""
    tabs, proxies = [], ExitStack()

    def open_site(person=None, path="", worker=False, script=None, **options):
        context = new_context(service_workers="allow" if worker else "block", **options)
        context.clock.install()
        if person:
            sign_in(context, dm, person)
        if script:
            context.add_init_script(script)
        proxy = proxies.enter_context(Proxy(dm.url))
        tabs.append(Tab(context, proxy.url, proxy).open(path))
        if worker:
            tabs[-1].page.evaluate("navigator.serviceWorker.ready.then(() => {})")
        return tabs[-1]

    with proxies:
        yield open_site
    assert [crash for tab in tabs for crash in tab.crashes] == []


@pytest.fixture
def tab(device, ada, bob):
    """Ada, in her conversation with Bob."""
    tab = device(ada, "c:bob")
    tab.shows(("Hello", ""))
    return tab
