"""Durable transactions, with one interface for every engine."""

from sendonce.db.connect import connect
from sendonce.db.interface import CommitUnknownError, Database, Failure, Transaction
from sendonce.db.migrations import migrate

__all__ = ["CommitUnknownError", "Database", "Failure", "Transaction", "connect", "migrate"]
