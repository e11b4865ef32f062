import io
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.needs import need

FIRST_RELEASE = "5a98dc3"


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """A folder with the source and the docs of release 0.1.0."""
    git = need(shutil.which("git"), "git", "sudo apt-get install git")
    command = [git, "archive", FIRST_RELEASE, "src", "docs", "README.md"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True).stdout
    if not archive:
        pytest.skip(f"This clone lacks commit {FIRST_RELEASE}. Try: git fetch --unshallow")
    folder = tmp_path_factory.mktemp("first-release")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder
