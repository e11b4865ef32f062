"""What the service enforces and a client checks before it queues a write."""

import re

API_PATH = "/api/v1"

MAX_TEXT_LENGTH = 100_000
MAX_FILE_BYTES = 25 * 1024 * 1024
MAX_ATTACHMENTS = 20

_ADDRESS = re.compile(r"(c|si|g):[a-z0-9][a-z0-9_.-]{0,39}", re.ASCII | re.IGNORECASE)


def parse_address(typed: str) -> str | None:
    """The id of a person, an agent or a group, in its one spelling."""
    typed = typed.strip()
    return typed.lower() if _ADDRESS.fullmatch(typed) else None
