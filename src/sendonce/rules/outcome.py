"""What came of an attempt."""

from typing import Literal, Self

import msgspec

from sendonce.errors import InvalidInputError
from sendonce.rules.item import MAX_ANSWER_BYTES, Answer

OutcomeName = Literal[
    "sent",
    "retry",
    "busy",
    "conflict",
    "refused",
    "no_answer",
    "offline",
    "not_run",  # It went in a batch, and the server did not get to it.
    "abandoned",  # It may have arrived, and the failure is not its own: the sender stopped, say.
]

MAX_ERROR_LENGTH = 1000


class Outcome(msgspec.Struct, frozen=True, gc=False):
    """Make one with the method of the same name, as in `Outcome.retry("overloaded")`."""

    name: OutcomeName
    error: str | None = None
    answer: Answer | None = None
    retry_after: float | None = None
    timed_out: bool = False
    # A gateway's error: the server behind it may still be at work.
    may_be_running: bool = False

    def __post_init__(self) -> None:
        # Caught here, a wrong type fails one attempt. Stored, it would make the item unreadable.
        if not isinstance(self.answer, Answer | None):
            raise InvalidInputError("An outcome's answer must be an Answer.")
        if not isinstance(self.retry_after, int | float | None):
            raise InvalidInputError("An outcome's `after` must be a number of seconds.")
        if self.error is not None:
            text = str(self.error)[:MAX_ERROR_LENGTH].encode(errors="replace").decode()
            msgspec.structs.force_setattr(self, "error", text)

    @classmethod
    def sent(cls, answer: object = None) -> Self:
        """The server has it. `answer` is kept with the item: bytes, any JSON, or an `Answer`."""
        if answer is None or isinstance(answer, Answer):
            return cls("sent", answer=answer)
        body = answer if isinstance(answer, bytes) else msgspec.json.encode(answer, enc_hook=str)
        kept = Answer(body[:MAX_ANSWER_BYTES], truncated=len(body) > MAX_ANSWER_BYTES)
        return cls("sent", answer=kept)

    @classmethod
    def retry(cls, error: str | None = None, after: float | None = None) -> Self:
        """The server said "not now". Counts toward `max_attempts`."""
        return cls("retry", error, retry_after=after)

    @classmethod
    def busy(cls, error: str | None = None, after: float | None = None) -> Self:
        """An earlier attempt is still running, or credentials are needed. Does not count."""
        return cls("busy", error, retry_after=after)

    @classmethod
    def conflict(cls, error: str | None = None) -> Self:
        """The server has already used this key for other content."""
        return cls("conflict", error)

    @classmethod
    def refused(cls, error: str | None = None) -> Self:
        """The server rejects this content, and would again."""
        return cls("refused", error)

    @classmethod
    def no_answer(cls, error: str | None = None, *, timed_out: bool = False) -> Self:
        """The request may have arrived, and nobody knows."""
        return cls("no_answer", error, timed_out=timed_out)

    @classmethod
    def offline(cls, cause: str | None = None) -> Self:
        """The connection never opened. Say this only if it is certain that nothing left."""
        return cls("offline", cause)
