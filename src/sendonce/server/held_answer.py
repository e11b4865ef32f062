"""An app's answer, kept back until the commit or the end of a batch."""

from sendonce.errors import MisuseError
from sendonce.server.idempotent import MAX_STORED_ANSWER_BYTES
from sendonce.server.messages import Response


class AnswerFullError(OSError):
    """To an app it looks as if the client had left."""


class HeldAnswer:
    def __init__(self) -> None:
        self.head: Response | None = None
        self._body = bytearray()

    def write(self, chunk: bytes) -> None:
        """Raises once there is too much, which also ends an endless stream."""
        self._body += chunk
        if self.is_full:
            raise AnswerFullError

    @property
    def is_full(self) -> bool:
        return len(self._body) > MAX_STORED_ANSWER_BYTES

    def response(self) -> Response:
        if self.head is None:
            raise MisuseError("The application returned without an answer.")
        return Response(bytes(self._body), self.head.status, self.head.headers)
