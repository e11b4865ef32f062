from sendonce.dm import Client
from tests.support.commands import shell_examples


def test_the_shell_examples_work(dm, link, ada, bob, tmp_path):
    (tmp_path / "token.txt").write_text(f"{bob.token}\n")
    script = shell_examples("dm-command.md").replace("https://dm.example.com", link.url)
    assert "https:" not in script
    dm.shell(script, tmp_path)
    dm("relay", "result", dm("emergency", "list").ok[0]["key"], "--wait")
    assert ada.texts(bob) == ["Back at five", "Or six", "Water rising"]


def test_the_python_example_works(dm, link, ada, bob, monkeypatch):
    monkeypatch.setenv("DM_HOME", str(dm.home))
    url, token = link.url, ada.token
    with Client() as client:
        client.login(url, token=token)
        request_id = client.send("c:bob", "The survey is done")
        message = client.answer(request_id, timeout=60).result
        assert next(client.messages("c:bob"))["id"] == message["id"]
    assert bob.texts(ada) == ["The survey is done"]
