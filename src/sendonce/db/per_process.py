"""A fork keeps no thread, and its child must leave the parent's connections alone."""

import os
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """A function that gives each process its own value, made at first use."""
    made: dict[int, T] = {}

    def ours() -> T:
        process = os.getpid()
        return made[process] if process in made else made.setdefault(process, make())

    return ours
