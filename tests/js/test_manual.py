from starlette.responses import JSONResponse

from tests.support.servers import eventually
from tests.test_docs import ROOT, blocks

FIRST, JOB = blocks(ROOT / "docs/browser.md", "js")[:2]
ITEMS = "return openOutbox().items({ status: 'sent' });"


def test_the_first_example_of_the_browser_page_delivers_once_to_an_ordinary_server(tab, site):
    site.portal = JSONResponse({}, 201)
    tab.page.add_script_tag(content=FIRST, type="module")
    eventually(lambda: tab(ITEMS))
    assert site.lines == ["POST /api/notes"]


def test_the_example_of_a_whole_job_runs(tab, site):
    site.portal = JSONResponse({"id": 12}, 201)
    tab.page.add_script_tag(content=FIRST + JOB, type="module")
    eventually(lambda: len(tab(ITEMS)) == 4)
    assert [line for line in site.lines if "notes" not in line] == [
        "POST /api/inspections",
        "POST /api/inspections/12/photos",
        "PATCH /api/inspections/12",
    ]
