"""The JavaScript has Python's table of answers, and draws the same verdicts from it."""

import json
import random
import re
import subprocess
from email.utils import formatdate
from pathlib import Path

import pytest

import sendonce.js
from sendonce.protocol import meanings, withdrawal
from sendonce.protocol.classify import classify_response
from sendonce.rules.item import Answer

NOW = 1_800_000_000
KEY = "the-key"
BODIES = [
    "",
    "OK",
    " plain\n words. ",
    "null",
    "[1]",
    '"<b>"',
    "{",
    "<p>Sign in",
    "1 < 2",
    "<!-- a",
]
BODIES += ['{"code":"gone"}', '{"code":"Gone"}']
BODIES += ['{"detail":[1],"message":""}', '\ufeff{"error":"no"}', '{"errors":{"*":7},"code":true}']
WAITS = ["0", "7", "315360000", "soon", "-5", "299.997", "", "Sunday, 17-Jan-27 08:49:37 GMT"]
WAITS += [formatdate(NOW + 90, usegmt=True), "Fri Jan 15 08:20:00 2027", str(NOW + 40)]
HEADERS = {
    "content-type": ["application/json", "Text/HTML; charset=utf-8", "text/html", "text/htmlx"],
    "idempotency-key": [KEY, f'"{KEY}"', f'"{KEY}', "other", f"withdrawn {KEY}", f"recorded {KEY}"],
    "retry-after": WAITS,
    "date": [formatdate(NOW - 500, usegmt=True), "never"],
    "location": ["/login"],
    "allow": ["POST"],
    "x-ratelimit-remaining": ["0", "3"],
    **dict.fromkeys(meanings.RESET_HEADERS, WAITS),
}
ITEMS_HEADERS = dict.fromkeys(
    ["authorization", "content-type", "if-match", "digest", "x-http-method-override", "x-if-a"], "1"
)


def camel(name):
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)


def in_camel_case(words):
    return words and words.replace("sendonce_server=True", "sendonceServer")


def nested(path, value):
    for step in reversed(path):
        value = [{}, value] if step == "*" else {step: value}
    return value


def case_near(row, chance):
    """An answer that meets most of a row's conditions."""
    pick = chance.choice

    def mostly(fitting, other):
        return fitting if chance.random() < 0.85 else other

    status = mostly(pick(row.statuses), pick([200, 302, 409, 410, 422, 501]))
    headers = {name: pick(each) for name, each in HEADERS.items() if chance.random() < 0.3}
    for name, value in row.headers.items():
        headers[name] = mostly(pick(WAITS) if value == "*" else value.title(), "other")
    body = pick(BODIES)
    if row.codes or row.phrase or chance.random() < 0.2:
        code = pick(row.codes or ["other"]).upper()
        document = nested(pick(meanings.CODE_PATHS), int(code) if code.isdigit() else code)
        words = nested(pick(meanings.WORD_PATHS), f"A {row.phrase.title()}.")
        body = mostly(json.dumps(words | document), body)
    how = {name: pick([True, False]) for name in ("plain_http", "may_be_running", "may_be_deleted")}
    return {
        "answer": {
            "status": status if status > 99 else max(status, 1) * 100 + pick([0, 1, 3, 4, 99]),
            "headers": headers,
            "body": body,
            "truncated": chance.random() < 0.2,
        },
        "how": how | {"now": NOW, "must_echo": pick([None, KEY])},
    }


def pythons_verdict(answer, how):
    answer = Answer(**answer | {"body": answer["body"].encode()})
    found = classify_response(answer, **how)
    error = in_camel_case(found.error)
    name, outcome = withdrawal.read_answer(answer, KEY, now=NOW)
    of_withdrawal = {"withdrawn": "withdrawn", "unsupported": "unclear"}.get(name) or outcome.name
    return [found.name, error, found.retry_after, found.may_be_running, found.pause, of_withdrawal]


@pytest.fixture(scope="module")
def cases():
    chance = random.Random(1)
    return [case_near(row, chance) for row in meanings.MEANINGS for _ in range(100)]


@pytest.fixture(scope="module")
def javascript(node, cases):
    camel_cases = [it | {"how": {camel(k): v for k, v in it["how"].items()}} for it in cases]
    run = subprocess.run(
        [node, Path(__file__).with_name("answers.js"), sendonce.js.folder()],
        input=json.dumps({"cases": camel_cases, "headers": ITEMS_HEADERS}).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(run.stdout)


def test_the_tables_are_equal(javascript):
    def as_in_javascript(row):
        row = row._replace(note=in_camel_case(row.note))
        given = {
            camel(name): getattr(row, name)
            for name, default in row._field_defaults.items()
            if getattr(row, name) != default
        }
        return [row.outcome, row.statuses, *([given] if given else [])]

    table = {
        "MEANINGS": list(map(as_in_javascript, meanings.MEANINGS)),
        "CODE_PATHS": list(map(".".join, meanings.CODE_PATHS)),
        "WORD_PATHS": list(map(".".join, meanings.WORD_PATHS)),
        "RESET_HEADERS": meanings.RESET_HEADERS,
    }
    assert javascript["table"] == json.loads(json.dumps(table))


def test_the_verdicts_are_equal(javascript, cases):
    for case, verdict in zip(cases, javascript["verdicts"], strict=True):
        assert verdict == pythons_verdict(**case), case
    assert {it[0] for it in javascript["verdicts"]} == {row.outcome for row in meanings.MEANINGS}
    assert {it[-1] for it in javascript["verdicts"]} >= {"withdrawn", "sent", "unclear", "retry"}


def test_a_withdrawal_is_asked_for_alike(javascript):
    method, _, headers = withdrawal.request_for("PUT", "", KEY, ITEMS_HEADERS)
    assert javascript["withdrawal"] == {"method": method, "headers": headers}
