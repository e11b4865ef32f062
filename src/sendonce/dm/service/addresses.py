"""The ids of people, agents and groups, and those made from them."""

import hashlib
import re
from functools import lru_cache

from sendonce.dm.contract import parse_address
from sendonce.dm.service.problems import bad_field, not_found

PERSON, AGENT, GROUP = "c:", "si:", "g:"

_MESSAGE_ID = re.compile(r"([0-9a-f]{20})-([1-9][0-9]{0,14})")


def of_conversation(typed: str) -> str:
    if address := parse_address(typed):
        return address
    raise not_found("conversation. An address is like c:ada, si:scout or g:crew")


def of_kind(prefix: str, typed: str, field: str) -> str:
    """The prefix may be left out."""
    address = parse_address(typed if ":" in typed else prefix + typed.strip())
    if address and address.startswith(prefix):
        return address
    subject = "A group's address" if prefix == GROUP else "A username"
    raise bad_field(
        field,
        f"{subject} has up to 40 letters from a to z and digits. After the first it may also "
        "have dots, dashes and underscores, but no spaces.",
    )


def last_part(address: str) -> str:
    return address.partition(":")[2]


@lru_cache(maxsize=4096)
def conversation_id(account: str, address: str) -> str:
    """The same from every member's side, and known without asking the database."""
    name = address if address.startswith(GROUP) else " ".join(sorted((account, address)))
    return hashlib.sha256(name.encode()).hexdigest()[:20]


def message_id(conversation: str, seq: int) -> str:
    return f"{conversation}-{seq}"


def seq_in(conversation: str, message: str) -> int | None:
    """None unless that is the id of a message of this conversation."""
    match = _MESSAGE_ID.fullmatch(message.strip().lower())
    return int(match[2]) if match and match[1] == conversation else None
