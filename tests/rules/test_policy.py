import dataclasses
import math
from datetime import timedelta

import pytest

from sendonce import InvalidInputError, Policy

DAY = 24 * 3600
DEFAULTS = {
    "max_attempts": 20,
    "count_unanswered": False,
    "retry_delays": (1, 5, 15, 30, 60, 120, 300),
    "attempt_timeout": 120,
    "give_up_after": DAY,
    "confirm_after": 30 * DAY,
    "strict_order": True,
    "claim_timeout": 30,
    "concurrency": 64,
    "keep_sent": 7 * DAY,
    "expire_after": math.inf,
    "max_size": math.inf,
    "when_full": "refuse",
}


def test_the_presets():
    assert dataclasses.asdict(Policy()) == DEFAULTS
    assert Policy.interactive() == Policy(
        max_attempts=5, count_unanswered=True, retry_delays=[1, 2, 4, 8], attempt_timeout=30
    )
    assert Policy.unattended(strict_order=False) == Policy(
        max_attempts=math.inf,
        retry_delays=[1, 2, 4, 8, 16, 32, 60],
        give_up_after=math.inf,
        confirm_after=math.inf,
        strict_order=False,
    )


def test_a_timedelta_reads_back_as_seconds():
    policy = Policy(keep_sent=timedelta(days=1), retry_delays=[timedelta(minutes=1), 0.5])
    assert (policy.keep_sent, policy.retry_delays) == (DAY, (60, 0.5))


def test_a_policy_cannot_be_changed_even_through_its_list():
    delays = [1, 2]
    policy = Policy(retry_delays=delays)
    delays.clear()
    with pytest.raises(dataclasses.FrozenInstanceError):
        policy.max_attempts = 1
    assert dataclasses.replace(policy, max_attempts=1).retry_delays == (1, 2)


@pytest.mark.parametrize("name", DEFAULTS)
def test_no_option_takes_none_or_nonsense(name):
    for value in (None, "5", -1, math.nan, -math.inf, timedelta(seconds=-1)):
        with pytest.raises(InvalidInputError, match=name):
            Policy(**{name: value})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("max_attempts", [0, 2.5, True]),
        ("retry_delays", [[], 5, [0], [1, None], [math.inf]]),
        ("attempt_timeout", [0, math.inf, True, 1e300]),
        ("claim_timeout", [0, math.inf]),
        ("concurrency", [0, 1001, math.inf]),
        ("strict_order", [0, "no"]),
    ],
)
def test_a_value_out_of_range_is_refused(name, values):
    for value in values:
        with pytest.raises(InvalidInputError, match=name):
            Policy(**{name: value})
