from tests.support.commands import sendonce, server  # noqa: F401
