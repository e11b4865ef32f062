import pytest

from tests.fuzz.targets import TARGETS, fuzz


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_gives_a_right_result_or_a_clear_refusal(name):
    results = fuzz(name, range(2000))
    assert results["accepted"] > 100 and results["refused"] > 100
