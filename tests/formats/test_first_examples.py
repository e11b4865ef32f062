"""The Python examples in the docs of release 0.1.0 still run."""

import subprocess
import sys

from sendonce.server import Receiver, no_accounts
from tests.support.servers import serving
from tests.test_docs import blocks


def test_every_example_of_the_first_release_runs(first_release, tmp_path):
    pages = [first_release / "README.md", *sorted((first_release / "docs").glob("*.md"))]
    routes, printed = {"POST /sales": lambda tx, request: None}, {}
    with serving(Receiver(tmp_path / "readme.db", routes, owner=no_accounts)) as url:
        for page in pages:
            if code := "\n".join(blocks(page, "python")):
                folder = tmp_path / page.stem
                folder.mkdir()
                (folder / "example.py").write_text(code.replace("http://127.0.0.1:8000", url))
                command = [sys.executable, "example.py"]
                run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
                assert run.returncode == 0, f"{page.name}: {run.stderr}"
                printed[page.name] = run.stdout
    assert printed["README.md"] == "sent\n" and "outbox.md" in printed
