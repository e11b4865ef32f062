"""What stands before the server: its limits, and its pages for paths that no handler has."""

import math
from collections import Counter

from sendonce import Answer
from sendonce.server import problem
from sendonce.server.batch import BATCH_PATH
from tests.simulation.plain_server import HTML, MISSING_PAGES, Reply

# With a rate limit, each host takes this many requests in each window.
_WINDOW_REQUESTS, _WINDOW_SECONDS = 3, 3
# What servers that do not know withdrawals say to one. The first is that of sendonce 0.1.0.
_NOT_WITHDRAWN = [
    Answer(b'{"code":"invalid_key"}', 400, {"content-type": "application/problem+json"}),
    Answer(b"", 200, HTML | {"allow": "OPTIONS, POST"}),
    Answer(b"", 204),
    Answer(b"<h1>Method not allowed</h1>", 405, HTML),
    Answer(b"<h1>Not implemented</h1>", 501, HTML),
]


def not_now(world, status, header, seconds):
    """A refusal, which says how long to wait if it has a `header` for that."""
    world.note(f"{status} with {header or 'no time to wait'}")
    response = problem(status, "not_now", "Not now.")
    if header:
        response.headers.append((header, str(seconds)))
    if header == "x-ratelimit-reset":
        response.headers.append(("x-ratelimit-remaining", "0"))
    return response


class Gateway:
    def __init__(self, world, setting, judge):
        self._world = world
        self._setting = setting
        self._judge = judge
        self._admitted = Counter()

    def refusal_for_size(self, messages):
        """A limit may change from one request to the next, but holds for all copies of one."""
        size = len(messages[0].contents) if messages else 0
        if size > self._setting.largest_bundle or (
            size > 1 and self._world.strikes("proxy refuses a bundle")
        ):
            return Reply(Answer(b"<h1>Too large</h1>", 413, HTML), "too large")
        return None

    def answer(self, host, request, messages):
        """None if the request goes on to the server."""
        world, setting = self._world, self._setting
        if not messages:
            world.note(f"probe met {setting.missing_page}")
            return Reply(MISSING_PAGES[setting.missing_page])
        first = messages[0]
        if request.path == BATCH_PATH and world.strikes("proxy refuses a batch", first.key):
            return Reply(Answer(b"", world.random.choice([404, 413, 429, 502])))
        if first.is_withdrawal and not setting.knows_withdrawals:
            world.note("a server did not know withdrawals", first.key)
            self._judge.server_said(first.key, "cannot withdraw")
            return Reply(world.random.choice(_NOT_WITHDRAWN))
        return self._over_limit(host)

    def _over_limit(self, host):
        """A batch is one request here."""
        world, setting = self._world, self._setting
        window, elapsed = divmod(world.now, _WINDOW_SECONDS)
        self._admitted[host, window] += 1
        if not setting.server_limit or self._admitted[host, window] <= _WINDOW_REQUESTS:
            return None
        world.note("server limits its rate", host)
        left = _WINDOW_SECONDS - elapsed
        seconds = math.ceil(left) if setting.is_sendonce else round(left + 0.001, 3)
        response = not_now(world, *setting.server_limit, seconds)
        return Reply(Answer(response.body, response.status, dict(response.headers)))
