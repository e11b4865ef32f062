"""The server half: a request's key, its answer and its effect are committed together."""

from sendonce.server.asgi_io import request_from, send_response
from sendonce.server.batch import Batch
from sendonce.server.batch_asgi import AsgiBatches
from sendonce.server.batch_wsgi import WsgiBatches
from sendonce.server.idempotent import handle_idempotent
from sendonce.server.messages import RefusalError, Request, Response, no_accounts, problem
from sendonce.server.receiver import Receiver
from sendonce.server.records import create_tables, forget_owner, forget_result, key_was_used, purge

__all__ = [
    "AsgiBatches",
    "Batch",
    "Receiver",
    "RefusalError",
    "Request",
    "Response",
    "WsgiBatches",
    "create_tables",
    "forget_owner",
    "forget_result",
    "handle_idempotent",
    "key_was_used",
    "no_accounts",
    "problem",
    "purge",
    "request_from",
    "send_response",
]
