"""An hour in the life of a shop's outbox, with most kinds of trouble in it.

`python -m tests.operations.trouble` draws the dashboard's pictures in docs/images from it.
"""

import math
import random
import time

from sendonce import Answer, Destination, Form, MemoryStore, Outbox, Outcome, Policy
from sendonce.operations.dashboard import Dashboard
from sendonce.stores.base import Context
from sendonce.testing import FakeClock
from tests.support.browser import ROOT, chromium
from tests.support.servers import serving

SHOPS = [f"https://hooks.{name}.example" for name in ("acme", "globex", "initech", "umbrella")]


def troubled_outbox():
    clock, chance, minute = FakeClock(time.time() - 59 * 60), random.Random(4), 0

    def webhook(attempt):
        if "acme" in attempt.kind and minute >= 41:
            body = b'{"error": "signature does not match"}'
            return Outcome("refused", f"HTTP 400: {body.decode()}", Answer(body, 400))
        if "umbrella" in attempt.kind and minute >= 47:
            return Outcome.offline("Connection refused by hooks.umbrella.example:443.")
        return Outcome.sent(Answer(b"{}", 200))

    def charge(attempt):
        if 14 <= minute < 21 or minute >= 57:
            return Outcome.rate_limited("HTTP 429: Too many requests.", after=170)
        if attempt.key == "charge-3501":
            return Outcome.unclear("HTTP 302 to https://pay.example/maintenance")
        return Outcome.sent(Answer(b'{"paid": true}', 201))

    def email(attempt):
        if attempt.payload["order"] in (2802, 4403):
            return Outcome.refused("550 5.1.1 No such mailbox: ana@exmaple.com")
        return "sent"

    send = {"webhooks": Destination(webhook), "payments": charge, "email": email}
    outbox = Outbox(MemoryStore(), send, Policy(), clock=clock)
    context = Context(outbox.policy, clock)
    for minute in range(60):
        has_worker = not 29 <= minute < 33
        for number in range(round(7 + 3 * math.sin(minute / 7) + chance.random() * 3)):
            order, shop = 100 * minute + number, chance.choice(SHOPS)
            lane = f"{shop.split('.')[1]}-till-{order % 3 + 1}"
            event = {"event": "order.paid", "order": order, "total": 1250, "currency": "EUR"}
            outbox.add(f"POST {shop}/orders", event, to="webhooks", lane=lane)
            form = Form({"order": str(order), "amount": "1250"})
            outbox.add("POST /charges", form, to="payments", key=f"charge-{order:04}")
            outbox.add("receipt", {"order": order}, to="email")
        if minute == 50:
            outbox.add("reminder", {"order": 7}, to="email", ask_after=0)
        if has_worker:
            outbox.store.record_history(context)
            outbox.flush()
            outbox.store.record_history(context)
        clock.advance(60 * (minute < 59))
    return outbox


def draw_pictures():
    dashboard = Dashboard(troubled_outbox(), authorize=lambda request: True, title="Shop outbox")
    with serving(dashboard) as url, chromium() as browser:
        for name, width, height, scheme in (("", 1280, 900, "light"), ("-phone", 390, 844, "dark")):
            size = {"width": width, "height": height}
            page = browser.new_page(viewport=size, color_scheme=scheme, device_scale_factor=1.5)
            page.goto(url)
            page.screenshot(path=ROOT / f"docs/images/dashboard{name}.png")


if __name__ == "__main__":
    draw_pictures()
