"""What a client raises, beside `InvalidInputError`."""

from typing import Any

from sendonce import SendonceError


class DmError(SendonceError):
    """`code` is the service's own, or `signed_out`, `unreachable` or `bad_answer`."""

    def __init__(
        self, code: str, message: str, hint: str | None = None, request_id: str | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.hint = hint
        self.request_id = request_id  # Of a write, which stays in the queue.


class DraftConflictError(DmError):
    """The draft is not at the version named. `draft` is the current one; None if it is gone."""

    draft: dict[str, Any] | None = None


class StillQueuedError(DmError):
    """The wait ran out. The write will still be delivered, so do not make it again."""
