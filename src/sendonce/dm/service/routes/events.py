"""The live stream. Catching up and staying current are the same loop over the same log."""

import math
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated

from litestar import get
from litestar.params import HeaderParameter, QueryParameter
from litestar.response import ServerSentEvent, ServerSentEventMessage

from sendonce import StoreError
from sendonce.dm.service.content import encode_json
from sendonce.dm.service.http.call import Call
from sendonce.dm.service.http.watcher import Listener, wait_for
from sendonce.dm.service.problems import ProblemError
from sendonce.dm.service.records import events, feed

HEARTBEAT_SECONDS = 15.0


@get("/events", media_type="text/event-stream")
async def stream_events(
    request: Call,
    last_event_id: Annotated[int | None, HeaderParameter(name="Last-Event-ID")] = None,
    after: Annotated[int | None, QueryParameter()] = None,
    seconds: Annotated[float | None, QueryParameter(ge=0, le=86400)] = None,
) -> ServerSentEvent:
    """Server-sent events: ready, heartbeat, message, receipt, draft, conversation, left, reset."""
    me, last_id = await request.read(lambda tx, me: (me, events.last_id(tx, me)))
    if not request.node.watcher.has_room_for(me):
        detail = "This account has too many event streams open. Close some."
        raise ProblemError(429, "rate_limited", detail, retry_after=10)
    asked = next((each for each in (last_event_id, after) if each is not None), last_id)
    ends_at = math.inf if seconds is None else time.monotonic() + seconds
    return ServerSentEvent(_stream(request, me, asked, last_id, ends_at))


async def _stream(
    request: Call, me: str, asked: int, last_id: int, ends_at: float
) -> AsyncGenerator[ServerSentEventMessage]:
    if not 0 <= asked <= last_id:
        yield ServerSentEventMessage("{}", "reset", last_id)
        asked = last_id
    watcher, listener = request.node.watcher, Listener(me, request.token_hash(), asked)
    if not watcher.has_room_for(me):  # Others came in since the route looked.
        return
    is_ready = False
    # Without its sign-in or the database, the stream ends. Reconnecting tells the client why.
    with watcher.listening(listener), suppress(ProblemError, StoreError):
        while not watcher.is_closing:
            listener.woken.clear()
            page, has_more = await request.read(
                lambda tx, me: feed.after(tx, me, listener.last_seen)
            )
            for event in page:
                listener.last_seen = event.id
                if event.data:
                    yield ServerSentEventMessage(event.data, event.kind, event.id)
            if has_more:
                continue
            if not is_ready:
                is_ready = True
                ready = encode_json({"account": me, "heartbeat_seconds": HEARTBEAT_SECONDS})
                yield ServerSentEventMessage(ready, "ready", listener.last_seen)
            if (left := ends_at - time.monotonic()) <= 0:
                return
            if not await wait_for(listener.woken, min(HEARTBEAT_SECONDS, left)):
                # An event, since a page's script cannot see a comment.
                yield ServerSentEventMessage("{}", "heartbeat", listener.last_seen)


ROUTES = [stream_events]
