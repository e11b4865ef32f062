"""DM: a small self-hosted messenger for people and their agents."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sendonce.dm.client.client import Client
    from sendonce.dm.client.errors import DmError, DraftConflictError, StillQueuedError
    from sendonce.dm.client.requests import Request

__all__ = ["Client", "DmError", "DraftConflictError", "Request", "StillQueuedError"]

# Loaded on first use, since the service needs none of them.
_HOMES = {"Client": "client", "Request": "requests"}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'sendonce.dm' has no attribute {name!r}")
        return getattr(import_module(f"sendonce.dm.client.{_HOMES.get(name, 'errors')}"), name)
