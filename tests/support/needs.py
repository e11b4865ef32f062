"""Programs that some tests need, and a machine may lack."""

import os

import pytest


def need(found, what, install):
    """Returns `found`. If there is none, the test is skipped; in CI it fails."""
    if not found:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{what} is not installed. Try: {install}")
    return found
