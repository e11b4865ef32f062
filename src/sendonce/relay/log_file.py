"""The relay's log: two small files in the home."""

import logging
import sys
from logging.handlers import RotatingFileHandler

from sendonce.errors import file_error

MAX_LOG_BYTES = 256 * 1024


class _LogFile(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """Drop a line that the disk has no room for. `logging` would print a traceback."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def log_to_file(path: str, *, also_to_stderr: bool) -> None:
    """Send this process's log to the file `path`, and to stderr too if `also_to_stderr`."""
    try:
        file = _LogFile(path, maxBytes=MAX_LOG_BYTES, backupCount=1, encoding="utf-8")
    except OSError as error:
        raise file_error(path, error) from error
    logging.basicConfig(
        format="%(asctime)s %(message)s",
        datefmt="%Y-%m-%d %H:%M:%S",
        handlers=[file, logging.StreamHandler()] if also_to_stderr else [file],
    )
