"""Durable transactions, with one interface for every engine."""

from sendonce.db.base import CommitUnknownError, Database, Transaction
from sendonce.db.migrations import migrate
from sendonce.db.opening import connect

__all__ = ["CommitUnknownError", "Database", "Transaction", "connect", "migrate"]
