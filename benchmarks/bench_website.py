"""The DM website: its weight, and how soon a message shows as Waiting in a long thread."""

import statistics

from benchmarks.harness import Row, scratch
from sendonce import Http, Outbox
from tests.dm.web.device import Tab, sign_in
from tests.js.sizes import website_size
from tests.support.browser import chromium
from tests.support.dm import running

THREAD = 5000
SENDS = 21

SCROLL_TO_THE_START = """async () => {
    const thread = document.querySelector(".thread");
    while (!thread.textContent.includes("No. 1.")) {
        thread.scrollTop = 0;
        await new Promise(requestAnimationFrame);
    }
}"""

# From the click until the frame that shows the new bubble has been drawn.
TIME_A_SEND = """async (words) => {
    const field = document.querySelector("textarea");
    const list = document.querySelector(".thread ol");
    const drawn = () => new Promise((end) => requestAnimationFrame(() => setTimeout(end)));
    field.value = words;
    field.dispatchEvent(new Event("input"));
    await drawn();
    const isShown = () => new RegExp(`${words}.*Waiting`).test(list.lastChild.textContent);
    const shown = new Promise((end) => {
        const watcher = new MutationObserver(() => isShown() && end(watcher.disconnect()));
        watcher.observe(list, { childList: true });
    });
    const start = performance.now();
    document.querySelector("[aria-label=Send]").click();
    await shown;
    await drawn();
    return performance.now() - start;
}"""


def fill_thread(dm, writer, reader, folder):
    headers = {"Authorization": f"Bearer {writer.token}"}
    send = Http(dm.url, headers=headers, sendonce_server=True)
    with Outbox(folder / "filler.sqlite3", send) as outbox:
        for number in range(1, THREAD + 1):
            words = {"message_content": f"No. {number}. A line of about the usual length"}
            outbox.add(f"POST /api/v1/conversations/{reader}/messages", words, lane="thread")
        outbox.flush()
    assert reader.fetch(f"/conversations/{writer}")["last_message"]["seq"] == THREAD


def waiting_row(dm, folder):
    """With the whole thread loaded, and the profile on disk so that each commit is synced."""
    ada, bob = dm.person("ada"), dm.person("bob")
    fill_thread(dm, bob, ada, folder)
    with chromium(folder / "profile") as context:
        sign_in(context, dm, ada)
        tab = Tab(context, dm.url).open("c:bob")
        tab.sees(f"No. {THREAD}.")
        tab.page.evaluate(SCROLL_TO_THE_START)
        times = []
        for number in range(SENDS):
            times.append(tab.page.evaluate(TIME_A_SEND, f"Reply {number}"))
            tab.page.locator(".entry:last-child[data-state=sent]").wait_for()
    work = f"Send to Waiting in a thread of {THREAD:,}, median"
    return Row(work, "ms", statistics.median(times), {}, 50, True)


def rows():
    work = "The website's first load, with its outbox, minified and gzipped"
    yield Row(work, "KB", website_size() / 1000, {}, 50, True)
    with scratch() as folder, running(folder / "dm.sqlite3") as dm:
        yield waiting_row(dm, folder)
