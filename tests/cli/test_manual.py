from tests.support.commands import shell_examples


def test_the_shell_examples_work(sendonce, server, tmp_path):
    script = shell_examples("command.md").replace("https://api.example.com", server.url)
    assert "https:" not in script
    sendonce.shell(script, tmp_path)
    assert [item["status"] for item in sendonce("list", "--lane", "reminders").ok] == [
        "dropped",
        "waiting",
    ]
    sendonce("wait", sendonce("list", "--lane", "till-3").ok[-1]["key"])
    sales = [request.body for request in server.requests if request.path == "/sales"]
    assert sales == [b'{"total":1250}', b'{"total":300}', b'{"total":450}']
    assert [request.headers["authorization"] for request in server.requests] == [
        "Bearer s3cret"
    ] * 5
