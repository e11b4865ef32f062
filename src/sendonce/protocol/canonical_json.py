"""One spelling for each JSON value: no spaces, keys in order, and one form for each number.

Parsed whole, a large document takes thirty times its size, and holds the interpreter all the while.
So msgspec parses it a run of elements at a time, and this module steps into what is too large.
"""

import decimal
import heapq
import re
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import msgspec

MAX_DEPTH = 128
RUN_BYTES = 16 * 1024
# JavaScript spells out a whole float up to here. Any further, and 1e99 would swell twentyfold.
_MOST_WHOLE_DIGITS = 21
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)

# These only find where things end. msgspec checks what they find.
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NESTED = b"(?!)"
for _ in range(8):
    _NESTED = rb'[\[{](?:[^"\[\]{}]++|%b|%b)*+[\]}]' % (_STRING, _NESTED)
_ELEMENT = rb'(?:[^"\[\]{},]++|%b|%b)++' % (_STRING, _NESTED)
_RUN = re.compile(rb"%b(?=[,\]}])(?:,%b(?=[,\]}]))*+" % (_ELEMENT, _ELEMENT))
_SCALAR = re.compile(rb"%b|[^,\]}]*+" % _STRING)
_SPACE = re.compile(rb"[ \t\r\n]*+")
_KEY = re.compile(rb"(%b)[ \t\r\n]*+:" % _STRING)
_MEMBER = re.compile(rb"(%b):.*" % _STRING)


def _exact_number(text: str) -> int | float | decimal.Decimal:
    """1.50 is 1.5, 1.0 is 1, and no digit is rounded away."""
    # A float holds 15 digits, and in this range it prints as the slower, larger Decimal would.
    if len(text) <= 15 and 1e-4 <= abs(short := float(text)) < 1e15:
        return int(short) if short.is_integer() else short
    number = _EXACT.normalize(decimal.Decimal(text))
    is_whole = number.adjusted() < _MOST_WHOLE_DIGITS and number == number.to_integral_value()
    return int(number) if is_whole else number


_decode = msgspec.json.Decoder(float_hook=_exact_number).decode
_encode = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def canonical_json(text: bytes) -> bytes | bytearray:
    """Raises `ValueError` or `ArithmeticError` for what is not JSON, or is nested too deep."""
    if len(text) <= RUN_BYTES and text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        return _encode(_decode(text))
    out = bytearray()
    if _write_value(text, 0, out, 0) != len(text):
        raise ValueError("There is more after the JSON.")
    return out


def _write_value(text: bytes, at: int, out: bytearray, depth: int) -> int:
    """Add the value that starts `at` to `out`. Returns where the next token starts."""
    at = _end_of(_SPACE, text, at)
    opener = text[at : at + 1]
    if opener not in (b"[", b"{"):
        end = _end_of(_SCALAR, text, at)
        out += _encode(_decode(memoryview(text)[at:end]))
        return _end_of(_SPACE, text, end)
    if depth == MAX_DEPTH:
        raise ValueError("The JSON is nested too deep.")
    closer = b"]" if opener == b"[" else b"}"
    runs: list[bytes | bytearray] = []  # Of an object: each sorted, with one member on a line.
    out += opener
    at = _end_of(_SPACE, text, at + 1)
    has_more = not text.startswith(closer, at)
    while has_more:
        if run := _RUN.match(text, at, at + RUN_BYTES):
            at, values = run.end(), _decode(opener + run[0] + closer)
            if opener == b"[":
                out += _encode(values)[1:-1] + b","
            else:
                runs.append(b"\n".join(_encode({k: values[k]})[1:-1] for k in sorted(values)))
        elif opener == b"[":
            at = _write_value(text, at, out, depth + 1)
            out += b","
        else:
            end = _end_of(_KEY, text, at)
            member = bytearray(_encode(_decode(text[at : end - 1])) + b":")
            at = _write_value(text, end, member, depth + 1)
            runs.append(member)
        if has_more := text.startswith(b",", at):
            at = _end_of(_SPACE, text, at + 1)
    if not text.startswith(closer, at):
        raise ValueError("The JSON is malformed.")
    merged = heapq.merge(*map(_members, runs), key=itemgetter(0))
    for _, same_key in groupby(merged, itemgetter(0)):
        out += list(same_key)[-1][1]  # The last one counts, as in a parser.
        out += b","
    out[-1:] = closer if out.endswith(b",") else opener + closer
    return _end_of(_SPACE, text, at + 1)


def _members(run: bytes | bytearray) -> Iterator[tuple[str, bytes]]:
    return ((_decode(member[1]), member[0]) for member in _MEMBER.finditer(run))


def _end_of(pattern: re.Pattern[bytes], text: bytes, at: int) -> int:
    if match := pattern.match(text, at):
        return match.end()
    raise ValueError("The JSON is malformed.")
