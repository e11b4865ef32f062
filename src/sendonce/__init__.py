"""An outbox: what you write while the network is bad is delivered exactly once, in order."""

from importlib import import_module
from typing import TYPE_CHECKING

from sendonce.errors import (
    DiskFullError,
    InvalidInputError,
    KeyInUseError,
    MisuseError,
    NotFoundError,
    OutboxFullError,
    SendonceError,
    StoreError,
    StoreFormatError,
)

if TYPE_CHECKING:
    from sendonce.outbox.async_outbox import AsyncOutbox
    from sendonce.outbox.form import Form
    from sendonce.outbox.item_view import FlushReport, ItemView
    from sendonce.outbox.outbox import Outbox
    from sendonce.outbox.overview import BlockedLane, Minute, PausedDestination
    from sendonce.protocol.classify import classify_response
    from sendonce.rules.actions import Result
    from sendonce.rules.item import Answer
    from sendonce.rules.outcome import Outcome
    from sendonce.rules.policy import Policy
    from sendonce.rules.references import Ref
    from sendonce.rules.status import Status
    from sendonce.stores import MemoryStore, Store
    from sendonce.stores.base import BatchLimit
    from sendonce.transports.base import Attempt, Send, Transport
    from sendonce.transports.destination import Destination
    from sendonce.transports.hooks import Hooks, RequestReport
    from sendonce.transports.http import Http

__all__ = [
    "Answer",
    "AsyncOutbox",
    "Attempt",
    "BatchLimit",
    "BlockedLane",
    "Destination",
    "DiskFullError",
    "FlushReport",
    "Form",
    "Hooks",
    "Http",
    "InvalidInputError",
    "ItemView",
    "KeyInUseError",
    "MemoryStore",
    "Minute",
    "MisuseError",
    "NotFoundError",
    "Outbox",
    "OutboxFullError",
    "Outcome",
    "PausedDestination",
    "Policy",
    "Ref",
    "RequestReport",
    "Result",
    "Send",
    "SendonceError",
    "Status",
    "Store",
    "StoreError",
    "StoreFormatError",
    "Transport",
    "classify_response",
]

# Loaded on first use, so that a short-lived program pays only for what it calls.
_HOMES = {
    "Answer": "rules.item",
    "AsyncOutbox": "outbox.async_outbox",
    "Attempt": "transports.base",
    "BatchLimit": "stores.base",
    "BlockedLane": "outbox.overview",
    "Destination": "transports.destination",
    "FlushReport": "outbox.item_view",
    "Form": "outbox.form",
    "Hooks": "transports.hooks",
    "Http": "transports.http",
    "ItemView": "outbox.item_view",
    "MemoryStore": "stores",
    "Minute": "outbox.overview",
    "Outbox": "outbox.outbox",
    "Outcome": "rules.outcome",
    "PausedDestination": "outbox.overview",
    "Policy": "rules.policy",
    "Ref": "rules.references",
    "RequestReport": "transports.hooks",
    "Result": "rules.actions",
    "Send": "transports.base",
    "Status": "rules.status",
    "Store": "stores",
    "Transport": "transports.base",
    "classify_response": "protocol.classify",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'sendonce' has no attribute {name!r}")
        return getattr(import_module(f"sendonce.{_HOMES[name]}"), name)
