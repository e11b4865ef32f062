"""The dashboard, in Chromium where a browser matters."""

import re
import time

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount

from sendonce import Answer, Form, MemoryStore, Outbox, Outcome, Ref
from sendonce.operations.dashboard import Dashboard, actions, pages
from tests.operations.processes import client, dashboard_command
from tests.operations.trouble import troubled_outbox
from tests.support.servers import eventually, serving

MARKUP = '"></textarea></title><img src=x><script>document.title = "run"</script>{{7*7}}'
OURS = {"sec-fetch-site": "same-origin"}


@pytest.fixture(scope="module")
def site():
    """Gives a function that mounts an outbox's dashboard, and returns its URL."""
    app = Starlette()

    def mount(outbox, authorize=lambda request: True):
        app.router.routes[:] = [Mount("/admin/outbox", Dashboard(outbox, authorize=authorize))]
        return f"{url}/admin/outbox/"

    with serving(app) as url:
        yield mount


@pytest.fixture
def outbox(send):
    return Outbox(MemoryStore(), dict.fromkeys([None, "hooks"], send))


def stuck(outbox, send, outcome="refused", payload=1, kind="note", **options):
    send.default = outcome
    item = outbox.add(kind, payload, **options)
    outbox.flush(all_owners=True)
    return item


def test_the_overview_says_what_is_wrong_and_every_page_fits_a_phone(site, new_context):
    url = site(troubled_outbox())
    page = new_context(viewport={"width": 320, "height": 640}, color_scheme="dark").new_page()
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(url)
    expect(page.get_by_role("heading", level=1)).to_have_text("7 items need a decision")
    for words in (
        "3 lanes are blocked. 2 destinations are paused.",
        "signature does not match",
        "Connection refused by hooks.umbrella.example",
        "No data for 4 minutes",
    ):
        expect(page.get_by_text(words)).to_be_visible()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(16, 19, 24)"
    for link in ("Day", "Review", "Retry all…", "Go back", "POST https://hooks.acme", "Discard…"):
        page.get_by_role("link", name=link).first.click()
        page.wait_for_load_state()
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, link
    assert complaints == []


def test_a_refused_item_is_mended_by_keyboard_and_markup_stays_text(site, page, outbox, send):
    refusal = Outcome("refused", MARKUP, Answer(MARKUP.encode(), 400))
    item = stuck(outbox, send, refusal, MARKUP, MARKUP, lane=MARKUP, owner=MARKUP, meta=MARKUP)
    url = site(outbox)
    for address in ("items", ""):
        page.goto(url + address)
        assert page.locator("img, script").count() == 0
    page.get_by_role("link", name="its first item").press("Enter")
    expect(page.locator("#answer")).to_have_text(MARKUP)
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    assert page.locator("img, script").count() == 0
    page.get_by_text("Edit the payload").press("Enter")
    field, save = page.get_by_label("as JSON"), page.get_by_role("button", name="Save and send")
    field.fill('{"total": 1,}')
    save.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was changed. JSON is malformed")
    expect(field).to_have_value('{"total": 1,}')
    field.fill('{"total": 12345678901234567890}')
    save.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Changed 1 item.")
    assert outbox.get(item.key).payload == {"total": 12345678901234567890}


@pytest.mark.parametrize("outcome", ["unclear", "conflict"])
def test_what_can_make_a_second_copy_says_so_first(site, page, outbox, send, outcome):
    item, url = stuck(outbox, send, outcome), site(outbox)
    # As from a page that was drawn while it was only refused.
    client.post(f"{url}act", data={"action": "retry", "key": item.key}, headers=OURS)
    page.goto(url)
    page.get_by_role("link", name="Retry…").click()
    expect(page.get_by_text("This can make a second copy.")).to_be_visible()
    assert outbox.counts()["stuck"] == 1
    page.get_by_role("button", name="Retry it anyway").click()
    expect(page.get_by_role("status")).to_have_text("Queued 1 item again.")
    assert outbox.counts()["waiting"] == 1


def test_an_action_on_all_keeps_to_what_was_confirmed(site, page, outbox, send, monkeypatch):
    monkeypatch.setattr(actions, "STEP", 3)
    monkeypatch.setattr(actions, "WORK_SECONDS", 0)
    for owner in ("ann", "bob", None):
        stuck(outbox, send, to="hooks", owner=owner, key="same-key")
    left = [stuck(outbox, send), stuck(outbox, send, "unclear", to="hooks")]
    page.goto(f"{site(outbox)}items?status=stuck&to=hooks")
    page.get_by_role("link", name="Retry all…").click()
    page.wait_for_url("**/confirm?*")
    left.append(stuck(outbox, send, to="hooks"))
    page.get_by_role("button", name="Retry them").click()
    page.get_by_role("button", name="Go on").click()
    expect(page.get_by_role("status")).to_contain_text("Queued 3 items again. Left 1 alone")
    assert [item.key for item in outbox.items("stuck")] == [item.key for item in left]
    page.get_by_role("link", name="Retry all…").click()
    page.get_by_label("may arrive twice").check()
    page.get_by_role("button", name="Retry them").click()
    page.get_by_role("button", name="Go on").click()
    expect(page.get_by_role("status")).to_have_text("Queued 2 items again.")


def test_another_site_cannot_act_or_frame_it(site, page, outbox, send):
    item, url = stuck(outbox, send), site(outbox)
    fields = f'<input name=key value="{item.key}"><button name=action value=discard>Go</button>'
    other = HTMLResponse(
        f'<iframe src="{url}"></iframe><form method=post action="{url}act">{fields}'
    )
    with serving(other, lifespan="off") as other_url:
        page.goto(other_url)
        assert "Outbox" not in page.frames[1].content()
        page.get_by_role("button").click()
        expect(page.get_by_text("only on these pages")).to_be_visible()
    form = {"action": "discard", "key": item.key}
    for headers in ({}, {"origin": "null"}, {"origin": other_url}):
        assert client.post(f"{url}act", data=form, headers=headers).status_code == 403
    assert client.get(f"{url}act", params=form).status_code == 405
    assert outbox.get(item.key)
    client.post(f"{url}act", data=form, headers={"origin": url.partition("/admin")[0]})
    assert outbox.get(item.key) is None


def test_only_a_plain_yes_lets_anyone_in(site, outbox, send):
    item = stuck(outbox, send)

    async def no(request):
        return False

    with pytest.raises(TypeError):
        Dashboard(outbox)
    for authorize in (no, lambda _: None, lambda _: "anonymous", lambda request: no(request)):
        url = site(outbox, authorize)
        answers = [client.get(url + each) for each in ("", "items", f"item?key={item.key}", "x")]
        answers += [
            client.post(f"{url}act", data={"action": "retry", "key": item.key}, headers=OURS)
        ]
        assert {each.status_code for each in answers} == {403}
    assert outbox.get(item.key).status == "stuck"


def test_pages_reach_every_item_though_each_looks_through_few(site, outbox, monkeypatch):
    monkeypatch.setattr(pages, "SEARCHED", 60)
    for count in (55, 1):
        outbox.add_many("note", range(100))
        outbox.add_many("hook", range(count), to="hooks")
    url, address, keys = site(outbox), ["items?to=hooks"], []
    while address:
        text = client.get(url + address[0].replace("&amp;", "&")).text
        keys += re.findall(r'href="item\?key=([\w-]+)', text)
        address = re.findall(r'rel="next" href="(.*?)"', text)
    assert keys == [item.key for item in outbox.items(to="hooks", newest_first=True)]


def test_any_body_is_shown_and_bad_input_is_explained(site, outbox):
    url, first = site(outbox), outbox.add("note", Form({"amount": "12"}), lane="a")
    shown = {
        "amount=12": first,
        "Ref(": outbox.add("note", {"id": Ref(first.key, "id")}, lane="a"),
        "first 64 KiB": outbox.add_file("file", b"\xff\x00" * 100_000),
        "no body": outbox.add("DELETE /notes/1", None),
    }
    for words, item in shown.items():
        text = client.get(f"{url}item", params={"key": f" {item.key} "}).text
        assert words in text and "<textarea" not in text
    wrong = {
        "item?key=%00": 404,
        "items?status=lost": 400,
        "items?after=-1": 400,
        "items?lane=%00": 400,
        "confirm?action=close&key=x": 400,
        "confirm?action=discard": 400,
    }
    assert {each: client.get(url + each).status_code for each in wrong} == wrong
    assert client.post(f"{url}act", content=bytes(2**20 + 1), headers=OURS).status_code == 413


def test_it_says_when_it_has_no_data_and_when_nobody_is_sending(site, outbox):
    url = site(outbox)
    assert "All is well" in (text := client.get(url).text) and "no data for the last hour" in text
    outbox.add("note", 1, written_at=time.time() - 600)
    assert "No worker has reported" in client.get(url).text


def test_the_command_needs_its_link_and_starts_the_relay_for_an_action(sendonce, server):
    server.answer = lambda request: (422, {})
    key = sendonce.without_relay("send", f"{server.url}/notes", "--data", "1").ok["key"]
    sendonce.deliver()
    server.answer = lambda request: (201, {})
    with dashboard_command(env=sendonce.env) as link:
        root = link.rsplit("/", 2)[0]
        assert root.startswith("http://127.0.0.1:")
        assert client.get(link, timeout=60).status_code == 200
        assert [client.get(root + each).status_code for each in ("/", "/é/items")] == [404, 403]
        form = {"action": "retry", "key": key}
        client.post(f"{link}act", data=form, headers=OURS, timeout=60)
        eventually(lambda: sendonce.relay.outbox.get(key).status == "sent")
