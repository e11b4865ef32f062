"""Keys for items, claims and senders."""

import os
import time


def new_key() -> str:
    """A version 7 UUID. It starts with the time, so both ends add to the end of their index."""
    digits = f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"
    variant = "89ab"[int(digits[15], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-7{digits[12:15]}-{variant}{digits[16:19]}-{digits[20:]}"
