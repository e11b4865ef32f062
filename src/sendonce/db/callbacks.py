"""What follows a commit."""

from collections.abc import Callable, Iterable


def run_callbacks(callbacks: Iterable[Callable[[], object]]) -> None:
    """The writes are durable by now, so an error here must not reach the writer as a failure."""
    for callback in callbacks:
        try:
            callback()
        except Exception:
            import logging  # Slow to import.

            logging.getLogger("sendonce").exception("An on_commit callback raised.")
