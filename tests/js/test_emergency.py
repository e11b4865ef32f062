import pytest

from tests.js.site import HANG
from tests.support.servers import eventually

OPEN = """
    window.now = Date.now() / 1000;
    window.emergency = openEmergency({ clock: () => now });
    window.write = async (...given) => {
        const { duplicate, held } = await emergency.write(...given);
        return duplicate ? "duplicate" : held ? "held" : "goes";
    };
"""


@pytest.fixture
def tab(new_tab):
    tab = new_tab()
    tab(OPEN)
    return tab


def at_once(new_tab, *texts_of_each):
    tabs = [new_tab() for _ in texts_of_each]
    for tab, texts in zip(tabs, texts_of_each, strict=True):
        tab(
            OPEN
            + """window.done = new Promise((go) => { new BroadcastChannel("go").onmessage = go; })
                .then(() => Promise.all(given.map((text) => write(text))));""",
            texts,
        )
    tabs[0]("new BroadcastChannel('go').postMessage(0);")
    return sorted(result for tab in tabs for result in tab("return done;"))


def test_ten_taps_from_two_tabs_are_one_message(new_tab):
    assert at_once(new_tab, ["Help"] * 5, ["Help"] * 5) == ["duplicate"] * 9 + ["goes"]


def test_of_two_messages_at_one_instant_one_is_held(new_tab):
    assert at_once(new_tab, ["Help"], ["Safe now"]) == ["goes", "held"]


def test_case_spaces_and_unicode_form_make_no_new_message(tab):
    texts = ["caf\u00e9", "cafe\u0301", "HELP  me", "help me"]
    results = [tab("return write(given);", text) for text in texts]
    assert results == ["goes", "duplicate", "held", "duplicate"]


def test_the_same_words_to_two_people_are_two_messages(tab):
    tab("for (const kind of ['/ada', '/bob']) await write('help', { kind });")
    assert tab("return (await emergency.outbox.items()).map((it) => it.kind);") == ["/ada", "/bob"]


def test_a_message_ignored_for_two_days_holds_nothing_back(tab, site):
    tab("now -= 2 * 86400; await write('Old'); now += 2 * 86400; await write('New');")
    assert tab("return emergency.outbox.flush();")["needs_confirmation"] == 1
    assert site.arrived == [{"text": "New"}]


def test_a_plain_outbox_asks_first_after_a_day(tab, site):
    tab("now -= 86401; await write('Old');")
    assert tab("return openOutbox({ name: 'emergency' }).flush();")["needs_confirmation"] == 1
    assert site.requests == []


def test_held_messages_are_released_one_or_all_oldest_first(tab, site):
    tab("""
        const written = [];
        for (const text of "abcd") written.push(await emergency.write(text));
        await emergency.send(written[2].item.key);
        await emergency.outbox.flush();
        await emergency.sendAll();
        await emergency.outbox.flush();
    """)
    assert [each["text"] for each in site.arrived] == list("acbd")


def test_a_hanging_upload_does_not_delay_it(tab, site):
    site.faults["/files"] = [HANG]
    tab("""
        const outbox = openOutbox({ attemptTimeout: 3600 });
        await outbox.addFile("/files", new Blob([new Uint8Array(100 * 1024 * 1024)]));
        outbox.start();
    """)
    eventually(lambda: site.requests)

    tab("await write('Help'); await emergency.outbox.flush();")

    assert site.arrived == [{"text": "Help"}]


def test_a_bad_number_leaves_the_message_queued(tab):
    error, waiting = tab("""
        const { item } = await emergency.write("Help");
        const error = await failure(emergency.handOff(item.key, "555-0100 ext 12"));
        return [error, (await emergency.outbox.counts()).waiting];
    """)
    assert "not a phone number" in error
    assert waiting == 1


def test_the_text_is_still_there_if_the_page_dies_during_the_hand_off(tab):
    tab("""
        const { item } = await emergency.write("Help");
        await new Promise((copying) => {
            const keepCopy = () => new Promise(() => copying());
            emergency.handOff(item.key, "112", "other", { keepCopy });
        });
    """)
    tab.page.reload()
    assert tab("return (await openEmergency().outbox.items())[0].payload;") == {"text": "Help"}


@pytest.mark.parametrize("has_left", [False, True])
def test_a_hand_off_says_whether_it_may_arrive_twice(tab, site, has_left):
    site.is_down = True
    handed = tab(
        """
        const { item } = await emergency.write("Water rising");
        if (given) await emergency.outbox.flush();
        return emergency.handOff(item.key, "+1 555 0100");
        """,
        has_left,
    )
    assert handed == {"link": "sms:+15550100?body=Water%20rising", "mayArriveTwice": has_left}
