"""Reading what a user gives: text, JSON and JSON Lines, from an argument, a file or stdin."""

import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, TYPE_CHECKING, Any

import msgspec

from sendonce.cli.errors import bad_input
from sendonce.protocol.payload import MAX_PAYLOAD_BYTES, MAX_PAYLOAD_DEPTH

if TYPE_CHECKING:
    from json import JSONDecodeError

# Indentation and escapes can make the text of a payload several times its size.
MAX_TEXT_LENGTH = 4 * MAX_PAYLOAD_BYTES
_MOST_DIGITS_OF_A_FLOAT = 17
# Bytes that are not UTF-8, and the NULs that UTF-16 is full of.
_NOT_UTF8 = "[\x00\udc80-\udcff]"


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def open_bytes(path: str) -> Iterator[IO[bytes]]:
    """`-` is stdin."""
    if path == "-":
        yield sys.stdin.buffer
        return
    try:
        file = open(path, "rb")  # noqa: SIM115 (errors of the block are not about this file)
    except OSError as error:
        raise bad_input(f"Cannot read {path:.200}: {error.strerror}.") from None
    with file:
        yield file


@contextmanager
def _open_text(path: str) -> Iterator[IO[str]]:
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")
        try:
            yield text
        finally:
            if not file.closed:
                text.detach()  # Or it would close stdin.


def read_text(path: str) -> str:
    with _open_text(path) as file:
        return _checked(file.read(MAX_TEXT_LENGTH + 1), name_of(path), 1)


def read_json(path: str) -> Any:
    return parse_json(read_text(path), name_of(path))


class JsonLines:
    """The values of a JSON Lines file, read as they are asked for. `line` is the latest one's."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.line = 0

    def __iter__(self) -> Iterator[Any]:
        name = name_of(self._path)
        with _open_text(self._path) as file:
            while text := file.readline(MAX_TEXT_LENGTH + 1):
                self.line += 1
                # Files that were joined end to end have a BOM at each seam.
                text = _checked(text, name, self.line).lstrip("\ufeff").rstrip()
                if text:
                    yield parse_json(text, name, self.line)


def parse_json(text: str, source: str, line: int | None = None) -> Any:
    """`line` is given for one line of a file."""
    with suppress(ValueError, RecursionError):
        # If writing it out gives the same text, no key was repeated and no number was rounded.
        value = msgspec.json.decode(text)
        if msgspec.json.encode(value).decode() == msgspec.json.format(text, indent=-1):
            return value
    decode, syntax_error = _parser()
    try:
        return decode(text)
    except syntax_error as error:
        if not text.strip():
            raise bad_input(f"There is no JSON in {source}: it is empty.") from None
        where = f", line {line or error.lineno}, column {error.colno}"
        fault = _syntax_fault(error, is_one_line=line is not None)
    except ValueError as error:
        where, fault = f", line {line}" if line else "", str(error)
    except RecursionError:
        where, fault = f", line {line}" if line else "", f"Nested deeper than {MAX_PAYLOAD_DEPTH}"
    raise bad_input(f"Bad JSON in {source}{where}: {fault}.", "Nothing was queued.")


def _syntax_fault(error: "JSONDecodeError", is_one_line: bool) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if before.endswith(",") and after.startswith(("}", "]")):
        return f"A comma cannot come before {after[0]}"
    if is_one_line and not after:
        return "The line ends too soon; JSON Lines has one whole value on each line"
    found = f", but found {after[:12]!r}" if after and error.msg.startswith("Expecting") else ""
    return error.msg.removesuffix(" at").removesuffix(" starting") + found


def _checked(text: str, source: str, first_line: int) -> str:
    if (not text.isascii() or "\x00" in text) and (found := re.search(_NOT_UTF8, text)):
        line = first_line + text.count("\n", 0, found.start())
        raise bad_input(
            f"The encoding of {source} is not UTF-8 (see line {line}).", "Save it as UTF-8."
        )
    if len(text) > MAX_TEXT_LENGTH:
        raise bad_input(
            f"From line {first_line}, {source} runs on for over {MAX_TEXT_LENGTH >> 20} MiB.",
            f"One payload may be {MAX_PAYLOAD_BYTES >> 20} MiB.",
        )
    return text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        repeated = next(key for key, _ in pairs if fields.pop(key, pairs) is pairs)
        raise ValueError(f"The key {repeated!r:.60} appears twice in one object")
    return fields


def _float(text: str) -> float:
    number = float(text)
    if len(text) > _MOST_DIGITS_OF_A_FLOAT or not number:
        digits = text.lower().partition("e")[0].replace(".", "").strip("-0")
        if len(digits) > _MOST_DIGITS_OF_A_FLOAT or (digits and not number):
            raise ValueError(f"The number {text:.60} would be rounded; write it as a string")
    return number


@cache
def _parser() -> "tuple[Callable[[str], Any], type[JSONDecodeError]]":
    """The standard one, as msgspec names no line and lets a repeated key drop a value."""
    from json import JSONDecodeError, JSONDecoder  # Slow to import, and seldom needed.

    return JSONDecoder(object_pairs_hook=_object, parse_float=_float).decode, JSONDecodeError
