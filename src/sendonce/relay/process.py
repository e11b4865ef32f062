"""The relay itself: take the post, keep the senders running, and leave no item stranded."""

import logging
import os
import signal
import sys
import time
from contextlib import ExitStack, closing, suppress
from logging.handlers import RotatingFileHandler
from typing import Literal

from sendonce import SendonceError
from sendonce.logs import log_failure
from sendonce.relay.bell import Bell, ring
from sendonce.relay.locks import PAUSE_SECONDS
from sendonce.relay.relay import HOLDER_FILE, LOG_FILE, Holder, Relay, Sender
from sendonce.version import VERSION

log = logging.getLogger("sendonce.relay")

IDLE_SECONDS = 600.0
# How often it looks for what nobody rang for.
TICK_SECONDS = 1.0
_POLL_SECONDS_WITHOUT_BELL = 0.03
MAX_LOG_BYTES = 256 * 1024
# EX_TEMPFAIL. A service manager restarts the relay, and so loads the newer version.
EXIT_GAVE_WAY = 75

Ending = Literal["stopped", "idle", "gave way"]


def main(kind: type[Relay]) -> None:
    """For `python -m MODULE HOME [--background]`."""
    try:
        sys.exit(run(kind(sys.argv[1]), background="--background" in sys.argv[2:]))
    except SendonceError as error:
        sys.exit(str(error))


def run(relay: Relay, *, background: bool = False) -> int:
    """Returns the exit status. In the foreground it never idles out, and it waits for the post."""
    _keep_log(relay, also_to_stderr=not background)
    try:
        return _Process(relay, background).run()
    except Exception as error:
        log_failure(log.name, "The relay failed", error)
        raise


class _Process:
    def __init__(self, relay: Relay, background: bool) -> None:
        self._relay = relay
        self._me = Holder(os.getpid(), VERSION, background)
        self._post, self._alive = relay.lock("post"), relay.lock("alive")
        self._stop, self._give_way = relay.lock("stop"), relay.lock("give-way")
        self._running: dict[Sender, ExitStack] = {}
        self._is_signalled = False

    def run(self) -> int:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note_signal)
        self._alive.share()
        self._relay.senders()  # A store that cannot be opened is reported before "ready".
        has_post = self._take_post()
        if self._me.background:
            _detach()
        ending = None
        try:
            while has_post:
                log.info("Relay %s is running, as process %d.", VERSION, self._me.pid)
                with closing(Bell(self._relay.home)) as bell:
                    ending = self._serve(bell)
                if ending == "idle":
                    self._relay.home.remove(HOLDER_FILE)
                # From here on a command starts another relay. What it added before is seen below.
                self._post.release()
                log.info("The relay is ending: %s.", ending)
                has_post = ending == "idle" and self._relay.has_work() and self._take_post()
        finally:
            self._post.release()
            for stack in self._running.values():
                stack.close()
            self._relay.close()
        return EXIT_GAVE_WAY if ending == "gave way" else 0

    def _take_post(self) -> bool:
        is_waiting = False
        while not self._must_stop():
            if not self._give_way.is_held():
                if self._post.take_unless_held() or self._displace_holder():
                    self._relay.home.write(HOLDER_FILE, self._me)
                    return True
                if self._me.background and self._relay.holder():
                    return False
                if not is_waiting and not self._me.background:
                    log.info("Another relay is running. This one takes over when that one ends.")
                    is_waiting = True
            time.sleep(TICK_SECONDS if is_waiting else PAUSE_SECONDS)
        return False

    def _displace_holder(self) -> bool:
        holder = self._relay.holder()
        if holder is None or holder.rank >= self._me.rank or not self._give_way.take_unless_held():
            return False
        try:
            ring(self._relay.home)
            while not self._post.try_take():
                if self._must_stop():
                    return False
                time.sleep(PAUSE_SECONDS)
            return True
        finally:
            self._give_way.release()

    def _serve(self, bell: Bell) -> Ending:
        busy_at = looked_at = time.monotonic()
        counts = None
        poll_every = TICK_SECONDS if bell.works else _POLL_SECONDS_WITHOUT_BELL
        while not self._must_stop():
            if self._give_way.is_held():
                return "gave way"
            self._keep_running(self._relay.senders(), poll_every)
            now = time.monotonic()
            if self._me.background and now - looked_at >= IDLE_SECONDS / 20:
                looked_at = now
                before, counts = counts, [outbox.counts() for outbox in self._relay.outboxes()]
                if counts != before or self._relay.has_work() or self._relay.is_installed():
                    busy_at = now
                elif now - busy_at >= IDLE_SECONDS:
                    return "idle"
            if bell.wait(TICK_SECONDS):
                for outbox, _ in self._running:
                    outbox.refresh()
        return "stopped"

    def _keep_running(self, wanted: list[Sender], poll_every: float) -> None:
        for outbox, owner in wanted:
            if (outbox, owner) not in self._running:
                self._running[outbox, owner] = stack = ExitStack()
                stack.enter_context(outbox.running(owner, poll_every=poll_every))
        for sender in self._running.keys() - wanted:
            self._running.pop(sender).close()

    def _must_stop(self) -> bool:
        # Once the home is deleted, no command could find this relay to stop it.
        return self._is_signalled or self._stop.is_held() or self._post.is_deleted()

    def _note_signal(self, *_: object) -> None:
        self._is_signalled = True
        ring(self._relay.home)


def _detach() -> None:
    """Tell the command that started us, and let go of its pipe and its folder."""
    with suppress(OSError):  # It may have been killed meanwhile.
        os.write(1, b"ready\n")
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)
    os.chdir(os.sep)


def _keep_log(relay: Relay, also_to_stderr: bool) -> None:
    file = RotatingFileHandler(
        relay.home.file(LOG_FILE), maxBytes=MAX_LOG_BYTES, backupCount=1, encoding="utf-8"
    )
    logging.basicConfig(
        format="%(asctime)s %(message)s",
        datefmt="%Y-%m-%d %H:%M:%S",
        handlers=[file, logging.StreamHandler()] if also_to_stderr else [file],
    )
    log.setLevel(logging.INFO)
