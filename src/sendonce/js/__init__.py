"""The browser outbox, as ES modules that any site can serve."""

from pathlib import Path

__all__ = ["folder"]


def folder() -> Path:
    """Where the modules are. A page imports `index.js` from wherever this is served."""
    return Path(__file__).parent
