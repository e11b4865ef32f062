from tests.outbox.conftest import make_outbox, outbox, path, postgres_store, send, store
from tests.support.commands import sendonce, server

__all__ = ["make_outbox", "outbox", "path", "postgres_store", "send", "sendonce", "server", "store"]
