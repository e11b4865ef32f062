"""Argon2, on threads of its own: each hash takes 64 MiB, and must not hold up reads."""

import asyncio
import secrets
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

hasher = PasswordHasher()
_threads = ThreadPoolExecutor(2, "dm-password")


async def hashed(password: str) -> str:
    return await asyncio.wrap_future(_threads.submit(hasher.hash, _normalized(password)))


async def matches(stored: str | None, password: str) -> bool:
    """Takes as long without a stored hash, so that the time does not tell who has an account."""

    def verify() -> bool:
        try:
            return hasher.verify(stored or _dummy_hash(), _normalized(password))
        except VerifyMismatchError:
            return False

    return await asyncio.wrap_future(_threads.submit(verify))


def _normalized(password: str) -> str:
    return unicodedata.normalize("NFKC", password)


@cache
def _dummy_hash() -> str:
    return hasher.hash(secrets.token_hex())
