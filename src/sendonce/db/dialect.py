"""Our SQL as each driver wants it, and what PostgreSQL does the same way under all of them."""

import hashlib
import itertools
import re
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

# Strings, quoted names and comments: a `?` or a keyword inside one is just text.
_QUOTED = (
    r"""(?<!\w)[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|\$(\w*)\$.*?\$\1\$|--[^\n]*|/\*.*?\*/"""
)
_TOKENS = re.compile(rf"{_QUOTED}|\?", re.DOTALL)
_ENDING = re.compile(r"(^|;)\s*(COMMIT|END|ABORT|ROLLBACK(?!(\s+\w+)?\s+TO\b))\b", re.IGNORECASE)
_LOCK_PAUSE_SECONDS = 0.01

HAS_TABLE = {
    "sqlite": "SELECT 1 FROM sqlite_master WHERE name = ?",
    # A query, since the cache behind to_regclass can miss a table that was made a moment ago.
    "postgresql": "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)",
}
NOW = {
    "sqlite": "SELECT (julianday('now') - 2440587.5) * 86400",
    "postgresql": "SELECT date_part('epoch', clock_timestamp())",
}


@lru_cache(512)
def in_style(sql: str, style: str) -> str:
    """`style` is a driver's `paramstyle`."""
    if style == "qmark":
        return sql
    if style == "numeric_dollar":
        marks = map("${}".format, itertools.count(1))
    else:
        sql, marks = sql.replace("%", "%%"), map(str, itertools.repeat("%s"))
    return _TOKENS.sub(lambda token: next(marks) if token[0] == "?" else token[0], sql)


@lru_cache(512)
def ends_transaction(sql: str) -> bool:
    return bool(_ENDING.search(_TOKENS.sub(" ", sql)))


def lock_number(name: str) -> int:
    """PostgreSQL's advisory locks are named by 64 bits."""
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def advisory_lock(execute: Callable[..., list[Any]], name: str, wait: float | None) -> bool:
    """A limited wait asks again and again, since a lock's timeout would abort the transaction."""
    number = (lock_number(name),)
    if wait is None:
        execute("SELECT 1 FROM pg_advisory_xact_lock(?)", number)
        return True
    deadline = time.monotonic() + wait
    while not execute("SELECT pg_try_advisory_xact_lock(?)", number)[0][0]:
        if time.monotonic() >= deadline:
            return False
        # The database sleeps, so that an async driver's event loop need not.
        execute(f"SELECT 1 FROM pg_sleep({_LOCK_PAUSE_SECONDS})")
    return True
