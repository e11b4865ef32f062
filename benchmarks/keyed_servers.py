"""Servers that insert a row for each keyed request: a `Receiver`, and other middleware."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

from benchmarks.harness import scratch
from sendonce.server import Receiver, no_accounts, read_body, request_from, send_response
from tests.server.wire import GranianProcess
from tests.support.ledger_app import open_ledger, write_entry
from tests.support.servers import eventually, uvicorn_process

PEERS = ["fastapi-idempotency-key on SQLite"]
if shutil.which("redis-server"):
    PEERS += ["fastapi-idempotency-key on Redis", "asgi-idempotency-header on Redis"]


def make_app():
    name, folder = os.environ["SERVER"], os.environ["FOLDER"]
    database = open_ledger(f"{folder}/server.db")
    if name == "sendonce":
        return Receiver(database, {"POST /entries": write_entry}, owner=no_accounts)

    async def app(scope, receive, send):
        """The peers protect a bare app, which has our shared commits for its own insert."""
        if scope["type"] == "http":
            request = request_from(scope)
            request.body = await read_body(request, receive, 1 << 20)
            response = await database.transact_async(lambda tx: write_entry(tx, request))
            await send_response(send, response)

    return behind_peer(app, name, folder)


def behind_peer(app, name, folder):
    import fastapi_idempotency_key as by_key
    import idempotency_header_middleware as by_header
    from idempotency_header_middleware.backends.redis import RedisBackend
    from redis.asyncio import Redis

    if name.endswith("SQLite"):
        return by_key.IdempotencyMiddleware(app, by_key.SQLiteBackend(f"{folder}/keys.db"))
    redis = Redis(unix_socket_path=f"{folder}/redis", max_connections=1000)
    if name.startswith("fastapi"):
        return by_key.IdempotencyMiddleware(app, by_key.RedisBackend(redis))
    return by_header.IdempotencyHeaderMiddleware(app, RedisBackend(redis))


@contextmanager
def peer_folder(name):
    """With a Redis that syncs every write, if that peer needs one."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch())
        if name.endswith("Redis"):
            command = "redis-server --port 0 --unixsocket redis --appendonly yes"
            command += " --appendfsync always"
            redis = subprocess.Popen(command.split(), cwd=folder, stdout=subprocess.DEVNULL)
            stack.enter_context(redis)
            stack.callback(redis.terminate)
            eventually((folder / "redis").exists)
        yield folder


@contextmanager
def keyed_server(name, program="uvicorn"):
    """Yields its URL, and the database that it inserts into."""
    with peer_folder(name) as folder, open_ledger(folder / "server.db") as database:
        env = {"SERVER": name, "FOLDER": str(folder)}
        app = "benchmarks.keyed_servers:make_app"
        is_granian = program == "Granian"
        with (
            GranianProcess(app, env=env)
            if is_granian
            else uvicorn_process(app, "--factory", env=env)
        ) as server:
            yield server.url, database
