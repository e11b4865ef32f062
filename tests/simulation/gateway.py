"""What stands before the server: its limits, and its pages for paths that no handler has."""

import math
from collections import Counter

from sendonce import Answer
from sendonce.server import problem
from sendonce.server.batch import BATCH_PATH
from tests.simulation.plain_server import MISSING_PAGES

# With a rate limit, each host takes this many requests in each window.
_WINDOW_REQUESTS, _WINDOW_SECONDS = 3, 3


def not_now(world, status, header, seconds):
    """A refusal, which says how long to wait if it has a `header` for that."""
    world.note(f"{status} with {header or 'no time to wait'}")
    response = problem(status, "not_now", "Not now.")
    if header:
        response.headers.append((header, str(seconds)))
    if header == "x-ratelimit-reset":
        response.headers.append(("x-ratelimit-remaining", "0"))
    return response


def as_answer(response):
    return Answer(response.body, response.status, dict(response.headers))


class Gateway:
    def __init__(self, world, setting):
        self._world = world
        self._setting = setting
        self._admitted = Counter()

    def answer(self, host, request, keys):
        """None if the request goes on to the server. A batch is one request here."""
        world, setting = self._world, self._setting
        if request.method == "GET":
            world.note(f"probe met {setting.missing_page}")
            return MISSING_PAGES[setting.missing_page]
        if request.path == BATCH_PATH and world.strikes("proxy refuses a batch", *keys):
            return Answer(b"", world.random.choice([404, 413, 429, 502]))
        window, elapsed = divmod(world.now, _WINDOW_SECONDS)
        self._admitted[host, window] += 1
        if not setting.server_limit or self._admitted[host, window] <= _WINDOW_REQUESTS:
            return None
        world.note("server limits its rate", host)
        left = _WINDOW_SECONDS - elapsed
        seconds = math.ceil(left) if setting.is_sendonce else round(left + 0.001, 3)
        return as_answer(not_now(world, *setting.server_limit, seconds))
