import math

import pytest

from sendonce import Policy
from sendonce.rules.item import Item, Lease
from sendonce.rules.status import question_for, status_of

NOW, DAY = 1_800_000_000.0, 24 * 3600
OLD = NOW - 30 * DAY
NO_AGE_LIMIT = Policy(confirm_after=math.inf)


def sending(since):
    return {"lease": Lease("token", "sender", since, since, since + 30, {})}


def item(**fields):
    return Item("note", 0, 2, b"{}", **{"written_at": NOW, **fields})


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"state": "sent", "written_at": OLD, "key_expires_at": NOW}, "sent"),
        ({**sending(NOW - 29), "written_at": OLD}, "sending"),
        (sending(NOW - 30), "waiting"),
        (sending(NOW + 60), "waiting"),
        ({**sending(NOW - 30), "written_at": OLD}, "needs_confirmation"),
        ({"state": "stuck", "written_at": OLD}, "needs_confirmation"),
        ({"state": "stuck"}, "stuck"),
        ({}, "waiting"),
    ],
)
def test_the_first_status_that_fits_wins(fields, status):
    assert status_of(item(**fields), NOW, Policy()) == status


@pytest.mark.parametrize(
    ("fields", "policy", "question"),
    [
        ({"held": True}, NO_AGE_LIMIT, "held"),
        ({"written_at": OLD}, Policy(), "too_old"),
        ({"written_at": OLD + 1}, Policy(), None),
        ({"written_at": OLD}, NO_AGE_LIMIT, None),
        ({"ask_by": NOW}, NO_AGE_LIMIT, "too_old"),
        ({"ask_by": NOW + 1}, Policy(), None),
        ({"written_at": NOW + 301}, Policy(), "age_unknown"),
        ({"written_at": NOW + 300}, Policy(), None),
        ({"written_at": NOW + 301}, NO_AGE_LIMIT, None),
        ({"written_at": NOW + 301, "ask_by": NOW + 999}, NO_AGE_LIMIT, "age_unknown"),
    ],
)
def test_what_asks_until_it_is_approved(fields, policy, question):
    assert question_for(item(**fields), NOW, policy) == question
    assert question_for(item(**fields, approved_at=NOW), NOW, policy) is None


def test_an_expired_key_asks_despite_an_earlier_approval():
    assert question_for(item(key_expires_at=NOW, approved_at=OLD), NOW, Policy()) == "key_expired"
