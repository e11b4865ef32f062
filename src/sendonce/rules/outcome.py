"""What came of an attempt."""

from datetime import timedelta
from typing import Literal, Self, get_args

import msgspec
from msgspec.structs import force_setattr, replace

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
    "postponed",
    "not_run",  # It was left out of its batch, so it never left.
    "abandoned",  # It may have arrived, and the failure is not its own: the sender stopped, say.
]

MAX_ERROR_LENGTH = 1000
_NAMES = get_args(OutcomeName)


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
        if self.name not in _NAMES:
            raise InvalidInputError(f"There is no outcome named {self.name!r}.")
        if self.answer is not None:
            if not isinstance(self.answer, Answer):
                raise InvalidInputError("An outcome's answer must be an Answer.")
            if len(self.answer.body) > MAX_ANSWER_BYTES:
                kept = replace(
                    self.answer, body=self.answer.body[:MAX_ANSWER_BYTES], truncated=True
                )
                force_setattr(self, "answer", kept)
        if self.retry_after is not None and not isinstance(self.retry_after, int | float):
            raise InvalidInputError("An outcome's `after` must be seconds or a timedelta.")
        if self.error is not None:
            text = str(self.error)[:MAX_ERROR_LENGTH].encode(errors="replace").decode()
            force_setattr(self, "error", text)

    @classmethod
    def sent(cls, answer: object = None) -> Self:
        """The server has it. `answer` is kept with the item: bytes, any JSON, or an `Answer`."""
        if answer is None or isinstance(answer, Answer):
            return cls("sent", answer=answer)
        body = answer if isinstance(answer, bytes) else msgspec.json.encode(answer, enc_hook=str)
        return cls("sent", answer=Answer(body))

    @classmethod
    def retry(cls, error: str | None = None, after: float | timedelta | None = None) -> Self:
        """The server said "not now". Counts toward `max_attempts`."""
        return cls("retry", error, retry_after=_in_seconds(after))

    @classmethod
    def busy(cls, error: str | None = None, after: float | timedelta | None = None) -> Self:
        """An earlier attempt is still running, or credentials are needed. Does not count."""
        return cls("busy", error, retry_after=_in_seconds(after))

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

    @classmethod
    def postponed(cls, error: str | None = None) -> Self:
        """This item cannot be tried now, say for want of a token, and nothing left."""
        return cls("postponed", error)


def _in_seconds(after: float | timedelta | None) -> float | None:
    return after.total_seconds() if isinstance(after, timedelta) else after
