from datetime import UTC, datetime, timedelta

import pytest

from sendonce.cli.times import parse_time

SEVEN = datetime(2030, 5, 17, 7, tzinfo=UTC)


@pytest.mark.parametrize("text", ["90m", "1h30m", "1.5H", " 1 hour 30 mins ", "+5400s", "in 90min"])
def test_durations(text):
    assert parse_time(text) == timedelta(minutes=90)


@pytest.mark.parametrize(
    "text",
    [
        "2030-05-17T07:00Z",
        "2030-05-17t07:00:00z",
        "2030-05-17 07:00 utc",
        "2030-05-17T09:00:00+02:00",
        "2030-05-17 02:00:00 -0500",
        "2030-05-17 09:00 europe/berlin",
        f"@{SEVEN.timestamp():.0f}",
    ],
)
def test_times(text):
    assert parse_time(text) == SEVEN


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2030-05-17T09:00", "no time zone"),
        ("2030-05-17", "no time zone"),
        ("09:00", "no time zone"),
        ("9pm", "no time zone"),
        ("1905231600", "no unit"),
        ("2030-05-17 09:00 IST", "not a known time zone"),
        ("2030-05-17 09:00+01:00 UTC", "two time zones"),
        ("2030-10-27 02:30 Europe/Berlin", "twice or never"),
        ("2030-03-31 02:30 Europe/Berlin", "twice or never"),
        ("2030-02-30T09:00Z", "not a time"),
        ("3 months", "not a time"),
        ("-5m", "not a time"),
        ("", "not a time"),
        ("9" * 400 + "d", "hundred years"),
    ],
    ids=lambda value: value[:30],
)
def test_what_could_mean_two_things_is_refused_by_name(text, words):
    with pytest.raises(ValueError, match=words):
        parse_time(text)
