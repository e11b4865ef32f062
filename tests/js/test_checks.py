"""The types and the style of all JavaScript in the project."""

import subprocess

import pytest

from tests.support.browser import ROOT


@pytest.mark.parametrize(
    "command",
    ["tsc -p tsconfig.json", "tsc -p tsconfig.worker.json", "biome check --error-on-warnings"],
)
def test_the_javascript_passes(node_modules, command):
    tool, *arguments = command.split()
    run = subprocess.run(
        [node_modules / ".bin" / tool, *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
