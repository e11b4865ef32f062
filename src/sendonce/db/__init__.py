"""Durable transactions, with one interface for every engine."""

from sendonce.db.interface import CommitUnknownError, Database, Failure, Transaction
from sendonce.db.migrations import migrate
from sendonce.db.opening import connect

__all__ = ["CommitUnknownError", "Database", "Failure", "Transaction", "connect", "migrate"]
