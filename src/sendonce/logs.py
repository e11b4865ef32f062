"""Logging a failure without giving away what users wrote."""

import sys

from sendonce.errors import MisuseError, StoreError

_LEFT_OUT = "its message may quote private data, and is logged only under `python -X dev`."


def log_failure(logger: str, what: str, error: BaseException) -> None:
    """Another's exception may quote a payload or a secret, so only its type and place are told."""
    import logging  # Both are slow to import.
    import traceback

    log = logging.getLogger(logger)
    if isinstance(error, StoreError):
        log.error("%s: %s", what, error)
    elif sys.flags.dev_mode:
        log.error("%s.", what, exc_info=error)
    else:
        words = error if isinstance(error, MisuseError) else _LEFT_OUT
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        log.error("%s with %s: %s\n%s", what, type(error).__name__, words, frames)
