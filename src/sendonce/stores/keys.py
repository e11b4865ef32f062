"""Keys for items, leases and senders."""

import os
import time

_VARIANT = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))


def new_key() -> str:
    """A version 7 UUID. It starts with the time, so both ends add to the end of their index."""
    x = ((time.time_ns() // 1_000_000).to_bytes(6) + os.urandom(10)).hex()
    return f"{x[:8]}-{x[8:12]}-7{x[13:16]}-{_VARIANT[x[16]]}{x[17:20]}-{x[20:]}"
