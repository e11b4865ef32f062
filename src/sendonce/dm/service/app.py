"""The service as an ASGI app."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from litestar import Litestar, Router
from litestar.datastructures import State

from sendonce.dm.contract import API_PATH
from sendonce.dm.service.fast_path import FastPath
from sendonce.dm.service.http.call import Call
from sendonce.dm.service.http.errors import answer_to
from sendonce.dm.service.http.metrics import measured
from sendonce.dm.service.http.node import Node
from sendonce.dm.service.routes import (
    accounts,
    conversations,
    drafts,
    events,
    files,
    groups,
    openapi,
    operations,
    push,
    sessions,
    website,
)
from sendonce.dm.service.withdrawals import with_withdrawals
from sendonce.server import AsgiBatches, Batch

# The longest text fits even with every character escaped as a surrogate pair.
MAX_JSON_BYTES = 2 * 1024 * 1024


def create_app(node: Node) -> AsgiBatches:
    parts = (sessions, accounts, conversations, groups, drafts, files, events, push)
    signed_in = Router(
        "/",
        route_handlers=[each for part in parts for each in part.ROUTES],
        security=[{"token": []}],
    )
    api = Router(API_PATH, route_handlers=[operations.ping, *sessions.WITHOUT_SIGN_IN, signed_in])
    app = Litestar(
        [api, *operations.ROUTES, *website.routes()],
        state=State({"node": node}),
        request_class=Call,
        request_max_body_size=MAX_JSON_BYTES,
        exception_handlers={Exception: answer_to},
        lifespan=[_lifespan(node)],
        logging_config=None,
        debug=False,  # Whatever the environment says: a debug answer shows the source.
        openapi_config=openapi.config(),
    )
    fast_path = FastPath(with_withdrawals(measured(app), node), node)

    async def run_batch(scope: Any, batch: Batch) -> None:
        if not await fast_path.run_batch(batch):
            await batches.replay(scope, batch)

    batches = AsgiBatches(fast_path, f"{API_PATH}/batch", run=run_batch)
    return batches


def _lifespan(node: Node) -> Callable[[Litestar], Any]:
    @asynccontextmanager
    async def lifespan(_: Litestar) -> AsyncIterator[None]:
        # The server waits for open answers before it tells an app to stop, and a stream never ends.
        if threading.current_thread() is threading.main_thread():
            close = partial(asyncio.get_running_loop().call_soon_threadsafe, node.watcher.close)
            for number in (signal.SIGINT, signal.SIGTERM):
                _chain_signal_handler(number, close)
        with node.notifier.running():
            yield
        node.database.close()

    return lifespan


def _chain_signal_handler(number: int, callback: Callable[[], object]) -> None:
    previous = signal.getsignal(number)
    if callable(previous):
        signal.signal(number, lambda *arguments: (callback(), previous(*arguments)))
