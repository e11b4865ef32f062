"""The server half: a request's key, its answer and its effect are committed together."""

from sendonce.server.idempotent import handle_idempotent
from sendonce.server.messages import Request, Response, no_accounts, problem
from sendonce.server.receiver import Receiver
from sendonce.server.records import create_tables, forget_owner, forget_result, purge

__all__ = [
    "Receiver",
    "Request",
    "Response",
    "create_tables",
    "forget_owner",
    "forget_result",
    "handle_idempotent",
    "no_accounts",
    "problem",
    "purge",
]
