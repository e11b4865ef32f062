"""Simulated time, threads and chance. The product's code runs on them unchanged.

A thread is a greenlet that runs until it waits, and one seeded generator decides all else.
"""

import heapq
import itertools
import math
import os
import random
import sys
import threading
import time
from collections import Counter, deque
from contextlib import closing, contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from types import SimpleNamespace

from greenlet import GreenletExit, getcurrent, greenlet

EPOCH = 1_800_000_000.0
TICK = 1e-4  # Every wait takes this much longer, so that time always moves.


class Process:
    """Its threads die together, and are frozen together."""

    def __init__(self, name, is_dead=False):
        self.name = name
        self.is_dead = is_dead
        self.frozen_until = 0.0


class Task(greenlet):
    process = None
    ticket = None  # Of the one entry in the schedule that may wake it.


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.skew = 0.0  # How wrong the device's clock is.
        self.rates = {}  # The chance of each fault that is switched on.
        self.seen = Counter()
        self.trace = []
        self.violation = None
        self.is_over = False
        self._schedule = []
        self._tickets = itertools.count()
        self._tasks = []
        self._main = getcurrent()

    def clock(self):
        return EPOCH + self.now + self.skew

    def note(self, situation, *details):
        self.seen[situation] += 1
        self.trace.append((self.now, situation, *details))

    def strikes(self, fault, *details):
        """Whether this fault happens now."""
        happens = fault in self.rates and self.random.random() < self.rates[fault]
        if happens:
            self.note(fault, *details)
        return happens

    def require(self, holds, promise, *details):
        """It does not raise, as the product might catch that."""
        if not holds and self.violation is None:
            self.violation = promise
            self.note("BROKEN", promise, *details)

    def spawn(self, function, process=None):
        task = Task(function, self._main)
        task.process = process
        self._tasks.append(task)
        self.wake(task)
        return task

    def wake(self, task, after=0.0):
        task.ticket = next(self._tickets)
        heapq.heappush(self._schedule, (self.now + after + TICK, task.ticket, task))

    def sleep(self, seconds):
        """Until the time is up, or another task wakes this one."""
        if self.is_over:
            raise GreenletExit
        if seconds != math.inf:
            self.wake(getcurrent(), seconds)
        self._main.switch()

    def pause(self, least, most):
        self.sleep(self.random.uniform(least, most))

    def run(self, director):
        """Until `director` returns, or a promise is broken."""
        directing = self.spawn(director)
        try:
            while not directing.dead and self.violation is None:
                when, ticket, task = heapq.heappop(self._schedule)
                process = task.process
                if ticket != task.ticket or (process and process.is_dead):
                    continue
                self.now = when
                if process and process.frozen_until > when:
                    self.wake(task, process.frozen_until - when)
                else:
                    task.ticket = None
                    task.switch()
        finally:
            self.is_over = True
            for task in self._tasks:
                task.throw()


class Mailbox:
    """A `SimpleQueue`."""

    def __init__(self, world):
        self._world = world
        self._messages = deque()
        self._waiting = deque()

    def put(self, message):
        self._messages.append(message)
        if self._waiting:
            self._world.wake(self._waiting.popleft())

    def get(self, timeout=math.inf):
        ends_at = self._world.now + timeout
        while not self._messages:
            if self._world.now > ends_at:
                raise Empty
            self._waiting.append(getcurrent())
            self._world.sleep(ends_at - self._world.now)
            if getcurrent() in self._waiting:
                self._waiting.remove(getcurrent())
        return self._messages.popleft()

    def get_nowait(self):
        return self.get(-1)

    def empty(self):
        return not self._messages

    def qsize(self):
        return len(self._messages)


class Thread:
    def __init__(self, world, target, **_):
        self._world = world
        self._target = target
        self._ended = Mailbox(world)

    def start(self):
        self._world.spawn(self._run, getcurrent().process)

    def join(self):
        self._ended.get()

    def _run(self):
        self._target()
        self._ended.put(None)


class Loop:
    """An event loop. Its tasks move only while it runs, and a task's wait is its greenlet's."""

    def __init__(self, world):
        self._world = world
        self._stops = Mailbox(world)
        self._is_running = False
        self._paused = []

    def create_task(self, coroutine):
        def run():
            with closing(coroutine), suppress(StopIteration):
                self.wait_until_running()
                coroutine.send(None)

        task = self._world.spawn(run, getcurrent().process)
        task.loop = self
        cancelled = []

        def cancel():
            task.process = Process("cancelled", is_dead=True)
            cancelled.append(True)

        return SimpleNamespace(get_loop=lambda: self, cancel=cancel, done=lambda: bool(cancelled))

    def wait_until_running(self):
        while not self._is_running:
            self._paused.append(getcurrent())
            self._world.sleep(math.inf)

    def call_later(self, seconds, callback):
        timer = self._world.spawn(callback, getcurrent().process)
        self._world.wake(timer, seconds)
        return SimpleNamespace(cancel=lambda: setattr(timer, "ticket", None))

    def call_soon_threadsafe(self, callback):
        callback()

    def run_forever(self):
        self._is_running = True
        while self._paused:
            self._world.wake(self._paused.pop(0))
        self._stops.get()
        self._world.sleep(0)  # The pass that is under way is finished.
        self._stops = Mailbox(self._world)
        self._is_running = False

    def stop(self):
        self._stops.put(None)

    def set_exception_handler(self, handler):
        """Here an error ends the whole history."""

    def close(self):
        """It holds nothing."""


@contextmanager
def installed(world, more):
    """Swap what sendonce's modules have imported. The rest of the process keeps the real things."""

    def like(module, **changes):
        return module, SimpleNamespace(**vars(module) | changes)

    swaps = {
        "time": like(
            time,
            time=world.clock,
            time_ns=lambda: int(world.clock() * 1e9),
            monotonic=lambda: world.now,
            sleep=world.sleep,
        ),
        "os": like(os, urandom=world.random.randbytes),
        "random": (random, world.random),
        "threading": like(threading, Thread=partial(Thread, world)),
        "SimpleQueue": (SimpleQueue, partial(Mailbox, world)),
        **more,
    }
    found = [
        (vars(module), name, *swaps[name])
        for path, module in list(sys.modules.items())
        if path.startswith("sendonce.")
        for name in swaps.keys() & vars(module).keys()
        if vars(module)[name] is swaps[name][0]
    ]
    for names, name, _, simulated in found:
        names[name] = simulated
    try:
        yield
    finally:
        for names, name, real, _ in found:
            names[name] = real
