from playwright.sync_api import expect

from tests.support.browser import ROOT
from tests.support.servers import uvicorn_process


def test_sales_made_offline_reach_the_fastapi_example_in_order(context, page, tmp_path):
    settings = {"DATABASE_URL": f"sqlite:///{tmp_path / 'shop.db'}"}
    with uvicorn_process("examples.fastapi_app:app", env=settings, cwd=ROOT) as server:
        page.goto(server.url)
        page.evaluate("navigator.serviceWorker.ready.then(() => {})")
        sales = page.get_by_role("listitem")
        context.set_offline(True)
        for count, total in enumerate(["5", "6", "7"], 1):
            page.get_by_label("Total").fill(total)
            page.get_by_role("button", name="Sell").click()
            expect(sales).to_have_count(count, timeout=60_000)

        context.set_offline(False)

        expect(sales).to_have_text(["Sale: sent."] * 3, timeout=60_000)
        expect(page.get_by_role("status")).to_have_text("Saved. You can close this page.")
        assert [sale["total"] for sale in page.request.get(f"{server.url}/sales").json()] == [
            5,
            6,
            7,
        ]
