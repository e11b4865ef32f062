"""A page that has the browser outbox and browser.js, with its clock stopped."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

import sendonce.js
from tests.support.servers import serving


@contextmanager
def calling(browser, now):
    """Yields a function that calls one of browser.js's."""
    routes = [
        Route("/", HTMLResponse("<title>Formats</title>")),
        Mount("/sendonce", StaticFiles(directory=sendonce.js.folder())),
        Mount("/", StaticFiles(directory=Path(__file__).parent)),
    ]
    script = """async ([name, given]) =>
        JSON.stringify((await (await import("/browser.js"))[name](JSON.parse(given))) ?? null)"""
    with serving(Starlette(routes=routes)) as url, browser.new_context() as context:
        page = context.new_page()
        page.clock.set_fixed_time(datetime.fromtimestamp(now, UTC))
        page.goto(url)
        yield lambda name, given=None: json.loads(page.evaluate(script, [name, json.dumps(given)]))
