"""DM: a small self-hosted messenger for people and their agents."""

from sendonce.dm.client.client import Client
from sendonce.dm.client.errors import DmError, DraftConflictError, StillQueuedError
from sendonce.dm.client.requests import Request

__all__ = ["Client", "DmError", "DraftConflictError", "Request", "StillQueuedError"]
