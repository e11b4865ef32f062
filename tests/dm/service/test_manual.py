import json

from tests.test_docs import ROOT, blocks


def test_the_api_pages_samples_have_the_fields_of_real_answers(ada, bob):
    samples = map(json.loads, blocks(ROOT / "docs/dm-api.md", "json"))
    problem, account, summary, message, receipt, drafts, _push = map(set, samples)
    path, link = f"/conversations/{bob}", {"attachments": [{"url": "ftp://x"}]}
    assert problem == set(ada.keyed(f"{path}/messages", link).json())
    assert account == set(ada.fetch(f"/accounts/{ada}"))
    assert message < set(ada.send(bob, "Hi"))
    assert summary == set(ada.fetch(path))
    assert receipt == set(ada.post(f"{path}/receipts", json={"status": "read"}).json())
    assert drafts == set(ada.fetch(f"{path}/drafts"))
