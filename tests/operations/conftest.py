from tests.outbox.conftest import make_outbox, outbox, path, postgres_store, send, store, threads

__all__ = ["make_outbox", "outbox", "path", "postgres_store", "send", "store", "threads"]
