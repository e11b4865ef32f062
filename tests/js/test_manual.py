from tests.support.servers import eventually
from tests.test_docs import ROOT, blocks


def test_the_first_example_of_the_browser_page_delivers_its_note(tab, site):
    [code] = blocks(ROOT / "docs/browser.md", "js")
    tab.page.add_script_tag(content=code.replace("/static/", "/"), type="module")
    assert eventually(lambda: site.arrived) == [{"text": "Back at five"}]
