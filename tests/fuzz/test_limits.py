import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz.limits import CASES


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the cap on memory means less.")
@pytest.mark.parametrize("name", CASES)
def test_just_below_a_limit_works_and_far_above_is_refused_cheaply(name):
    command = [sys.executable, "-m", "tests.fuzz.limits", name]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-3000:]
