"""A person at a browser, in the words of the website's own labels."""

import json
import re
import time

from playwright.sync_api import expect

MESSAGES = "**/conversations/*/messages"
DRAFT = "**/conversations/*/draft"
# Longer than a draft's quiet time, in any tab.
QUIET_MS = 3100

expect.set_options(timeout=20_000)


def sign_in(context, dm, person):
    """As the sign-in form leaves a browser, without the cost of a password."""
    context.add_cookies([dm.cookie(person)])
    account = json.dumps(person.fetch("/me"))
    context.add_init_script(f"try {{ localStorage.account ??= {json.dumps(account)}; }} catch {{}}")


class Tab:
    def __init__(self, context, url, proxy=None):
        self.context, self.url, self.proxy = context, url, proxy
        self.page = page = context.new_page()
        self.errors, self.crashes, self.requests = [], [], []
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        page.on("pageerror", lambda error: self.crashes.append(error))
        page.on("request", lambda request: self.requests.append(request))
        self.composer = page.get_by_role("textbox", name="Message", exact=True)
        self.bubbles = page.locator(".entry")
        self.offer = page.get_by_role("group", name="Another draft")

    def open(self, path=""):
        self.page.goto(f"{self.url}/#/{path}")
        return self

    def visit(self, link):
        """A link that the service made, through this device's proxy."""
        self.page.goto(re.sub(r"^http://[^/]+", self.url, link))

    def another(self, path=""):
        return Tab(self.context, self.url, self.proxy).open(path)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def press(self, name, within=None):
        self.button(name, within).click()

    def sees(self, text):
        expect(self.page.get_by_text(text).locator("visible=true").first).to_be_visible()

    def send(self, text):
        self.composer.fill(text)
        self.press("Send")
        expect(self.composer).to_have_value("")

    def attach(self, *files):
        self.press("Attach")
        with self.page.expect_file_chooser() as chooser:
            self.press("File")
        chooser.value.set_files(files)

    def shows(self, *pairs):
        """Exactly these bubbles, as (text, state)."""
        expect(self.bubbles).to_have_text([re.compile(f"{re.escape(t)}.*{s}") for t, s in pairs])

    def go_offline(self):
        self.context.set_offline(True)
        self.sees("Offline.")

    def go_online(self):
        self.context.set_offline(False)

    def freeze_time(self):
        """From now on, timers fire only in `rest`."""
        self.context.clock.pause_at(self.page.evaluate("Date.now()") / 1000 + 60)

    def rest(self, milliseconds=QUIET_MS):
        self.context.clock.fast_forward(milliseconds)

    def until(self, condition, resting=0):
        """Polls through the page, since Playwright runs route handlers only during its calls."""
        deadline, pause = time.monotonic() + 30, 15
        while not (found := condition()):
            assert time.monotonic() < deadline, "It never happened."
            if resting:
                self.rest(resting)
            self.page.wait_for_timeout(pause)
            # On a slow machine, the page's clock must not time every request out.
            pause = min(1.2 * pause, 150)
        return found

    def saves(self, person, address, text):
        """Rests until the service's draft is `text`, or gone if that is None."""
        self.until(lambda: (person.draft(address) or {}).get("message_content") == text, QUIET_MS)

    def settles(self):
        """Rests until no draft of this browser has anything left to tell the service."""
        is_settled = """() => Object.entries(localStorage)
            .filter(([name]) => name.startsWith("draft "))
            .map(([, value]) => JSON.parse(value))
            .every((draft) => !draft.isDirty && !draft.request && !draft.discard.length)"""
        self.until(lambda: self.page.evaluate(is_settled), QUIET_MS)

    def sent(self, method, ending):
        return [r for r in self.requests if r.method == method and r.url.endswith(ending)]

    def intercept(self, pattern, method, handle):
        """Returns a function that ends it."""

        def only(route):
            return handle(route) if route.request.method == method else route.fallback()

        self.context.route(pattern, only)
        return lambda: self.context.unroute(pattern, only)

    def hold_first(self, pattern, method):
        """Returns a list that will hold the first such request, for the test to let go."""
        held = []
        self.intercept(pattern, method, lambda r: r.fallback() if held else held.append(r))
        return held


def lose_answer(route):
    route.fetch()
    route.abort()
