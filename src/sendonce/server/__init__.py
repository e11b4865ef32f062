"""The server half: a request's key, its answer and its effect are committed together.

`pipeline` holds the logic, and is the place to start. Its fronts are `receiver`, `asgi`, `wsgi` and
`django`. The middle two get their transaction from `sqlalchemy`.
"""

from sendonce.server.batch import Batch
from sendonce.server.batch.asgi import AsgiBatches
from sendonce.server.batch.wsgi import WsgiBatches
from sendonce.server.gateways.asgi import read_body, request_from, send_response
from sendonce.server.pipeline.messages import RefusalError, Request, Response, no_accounts, problem
from sendonce.server.pipeline.records import (
    create_tables,
    forget_owner,
    forget_result,
    key_was_used,
    purge,
)
from sendonce.server.pipeline.steps import handle_idempotent, with_echo
from sendonce.server.receiver import Receiver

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
    "read_body",
    "request_from",
    "send_response",
    "with_echo",
]
