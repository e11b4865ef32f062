"""What follows a commit."""

from collections.abc import Callable, Iterable

from sendonce.logs import log_failure


def run_callbacks(callbacks: Iterable[Callable[[], object]]) -> None:
    """The writes are durable by now, so an error here must not reach the writer as a failure."""
    for callback in callbacks:
        try:
            callback()
        except Exception as error:
            log_failure("sendonce", "An on_commit callback raised", error)
