"""Withdrawals, which come as OPTIONS requests that the framework would answer by itself."""

import re
import time
from typing import Any

from sendonce.db import Transaction
from sendonce.dm.contract import API_PATH
from sendonce.dm.service.fast_path import respond
from sendonce.dm.service.http import caller
from sendonce.dm.service.http.metrics import App
from sendonce.dm.service.http.node import Node
from sendonce.dm.service.problems import ProblemError
from sendonce.server import Response, request_from

# Any other route may have run and left no record.
KEYED_ROUTES = re.compile(
    rf"POST {API_PATH}/(agents|groups|groups/[^/]+/members)/?"
    rf"|POST {API_PATH}/conversations/[^/]+/(messages|emergency|receipts|drafts)/?"
    rf"|PATCH {API_PATH}/groups/[^/]+/?"
    rf"|DELETE {API_PATH}/(groups/[^/]+/members|conversations/[^/]+/drafts)/[^/]+/?"
    rf"|(PUT|DELETE) {API_PATH}/conversations/[^/]+/draft/?"
    rf"|PUT {API_PATH}/files/[^/]+/?"
)


def with_withdrawals(app: App, node: Node) -> App:
    def call(scope: Any, receive: Any, send: Any) -> Any:
        if scope.get("method") != "OPTIONS" or not (request := request_from(scope)).withdraws:
            return app(scope, receive, send)

        def withdraw(tx: Transaction) -> Response:
            if not KEYED_ROUTES.fullmatch(f"{request.withdraws} {request.path}"):
                raise ProblemError(400, "route_not_keyed", "This route keeps no keys.")
            is_emergency = request.path.rstrip("/").endswith("/emergency")
            close_key = caller.idempotent(request, lambda *_: None, 204, require_key=True)
            limiter = node.emergencies if is_emergency else node.writes
            return caller.signed_in(request, close_key, limiter)(tx)

        return respond(node, request, withdraw, send, "withdrawal", time.perf_counter())

    return call
