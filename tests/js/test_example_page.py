from playwright.sync_api import expect

from tests.support.browser import ROOT
from tests.support.servers import uvicorn_process

SLOWLY = {"timeout": 60_000}


def test_sales_made_offline_reach_the_fastapi_example_in_order(context, page, tmp_path):
    settings = {"DATABASE_URL": f"sqlite:///{tmp_path / 'shop.db'}"}
    with uvicorn_process("examples.fastapi_app:app", env=settings, cwd=ROOT) as server:
        page.goto(server.url)
        page.evaluate("navigator.serviceWorker.ready.then(() => {})")
        sales, notice = page.get_by_role("listitem"), page.get_by_role("status")
        context.set_offline(True)
        for count, total in enumerate(["5", "1e30", "7"], 1):
            page.get_by_label("Total").fill(total)
            page.get_by_role("button", name="Sell").click()
            expect(sales).to_have_count(count, **SLOWLY)
        assert page.reload().from_service_worker
        expect(sales).to_have_count(3, **SLOWLY)

        context.set_offline(False)

        expect(sales.nth(1)).to_have_text(
            "Sale for 1e+30: refused by the server.RetryDiscard", **SLOWLY
        )
        expect(notice).to_have_text("A sale needs you. Those after it wait.")
        page.get_by_role("button", name="Discard").click()
        expect(sales).to_have_text(["Sale for 5: sent.", "Sale for 7: sent."], **SLOWLY)
        expect(notice).to_have_text("Nothing is left to send.")
        stored = page.request.get(f"{server.url}/sales").json()
        assert [sale["total"] for sale in stored] == [5, 7]
