"""What the API answers with."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from sendonce.dm.service.content import Content

T = TypeVar("T")
State = Literal["sent", "delivered", "read"]


class Page(Struct, Generic[T]):
    items: list[T]
    next_cursor: str | None


class Account(Struct):
    id: str
    kind: Literal["person", "agent"]
    name: str
    custodian: str | None


class Token(Struct):
    id: str
    account: str
    name: str
    created_at: datetime


class NewToken(Token):
    token: str


class Invitation(Struct):
    code: str
    url: str
    expires_at: datetime


class CodeMeaning(Struct):
    kind: Literal["first", "invitation", "reset"]
    account: str | None
    expires_at: datetime


class Message(Content, kw_only=True):
    id: str
    address: str
    seq: int
    sender: str
    created_at: datetime
    written_at: datetime | None
    emergency: bool
    state: State
    key: str | None


class Draft(Content, kw_only=True):
    address: str
    version: int
    updated_at: datetime


class Receipt(Struct):
    address: str
    unread_count: int
    delivered_seq: int
    read_seq: int


class Summary(Struct):
    address: str
    kind: Literal["direct", "group"]
    name: str
    participants: list[Account]
    last_message: Message | None
    unread_count: int
    draft_version: int | None
    delivered_seq: int
    read_seq: int


class File(Struct):
    sha256: str
    size: int
    type: str
