import shutil

from sendonce.dm import Client
from tests.support.commands import shell_examples
from tests.support.needs import need
from tests.test_docs import ROOT, blocks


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


def test_the_agents_loop_gets_a_message_again_after_a_failure(dm, service, ada, bob, tmp_path):
    need(shutil.which("jq"), "jq", "sudo apt-get install jq")
    dm("login", service.url, "--token", bob.token)
    ada.send(bob, "One"), ada.send(bob, "Two")
    (loop,) = blocks(ROOT / "docs/dm-command.md", "bash")
    handle = 'handle() { jq -r .message_content <<< "$1" >> handled; [[ $1 != *Two* ]]; }\n'
    (tmp_path / "agent").write_text(handle + loop)
    dm.shell("bash agent; bash agent", tmp_path)
    assert (tmp_path / "handled").read_text().split() == ["One", "Two", "Two"]
