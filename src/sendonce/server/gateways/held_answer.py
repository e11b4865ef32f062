"""An app's answer, kept back until the commit or the end of a batch."""

from sendonce.errors import MisuseError
from sendonce.server.pipeline.messages import Response
from sendonce.server.pipeline.steps import MAX_STORED_ANSWER_BYTES


class AnswerFullError(OSError):
    """To an app it looks as if the client had left."""


class HeldAnswer:
    """`cuts_off` is for an app whose work is undone if its answer is too large."""

    def __init__(self, *, cuts_off: bool) -> None:
        self._cuts_off = cuts_off
        self.head: Response | None = None
        self.is_whole = False
        self._body = bytearray()

    def write(self, chunk: bytes) -> None:
        """Once there is too much it raises, which ends an endless stream, or drops the rest."""
        if len(self._body) <= MAX_STORED_ANSWER_BYTES:
            self._body += chunk
        if self.was_cut_off:
            raise AnswerFullError

    @property
    def was_cut_off(self) -> bool:
        return self._cuts_off and len(self._body) > MAX_STORED_ANSWER_BYTES

    def response(self) -> Response:
        if self.head is None:
            raise MisuseError("The application returned without an answer.")
        return Response(bytes(self._body), self.head.status, self.head.headers)
