"""How a service follows a running sender, and prepares for its calls of user code."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

from sendonce.rules.outcome import Outcome


class RequestReport(NamedTuple):
    """A request that has ended.

    Attributes:
        to: The name of its destination in `send={...}`, if it has one.
        outcomes: One for each item that it carried.
        seconds: How long it took.
    """

    to: str | None
    outcomes: Sequence[Outcome]
    seconds: float


class Hooks:
    """Subclass it, override what you need, and give it as `running(hooks=[...])`."""

    def on_round(self, requests: Sequence[RequestReport]) -> None:
        """Called after each of the sender's rounds, so at least once a second while it is well.

        `requests` have ended since the last call. It runs on the sender's event loop, and must
        not block.
        """

    def around_blocking_call(self) -> AbstractContextManager[object]:
        """Entered around all that the sender runs on a thread, and on that thread.

        That is each plain function of yours, and the sender's own use of the store.
        """
        return nullcontext()

    def around_async_call(self) -> AbstractAsyncContextManager[object]:
        """Entered around each async `send`, `headers` or `on_sent` function, in its task."""
        return nullcontext()


# Set in a sender's task, and so in those of its requests.
current_hooks: ContextVar[Sequence[Hooks]] = ContextVar("current_hooks", default=())


def wrapping(hooks: Sequence[Hooks]) -> list[Hooks]:
    """Those that wrap calls. One that only follows the rounds then costs a call nothing."""
    names = "around_blocking_call", "around_async_call"
    return [it for it in hooks if any(getattr(type(it), n) is not getattr(Hooks, n) for n in names)]
