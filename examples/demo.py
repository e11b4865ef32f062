"""Sends a file's lines from client.py to server.py over a lossy link, killing both on the way.

Usage: python demo.py FILE
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from rich.progress import MofNCompleteColumn, Progress

from sendonce import Outbox
from sendonce.db import connect
from sendonce.testing import FaultyLink

BOTH = ("client", "server")
# Who is killed, spread over the run. Each kill comes while a request is under way.
KILLS = [BOTH, ("client",), BOTH, BOTH, ("server",)]
POLL_SECONDS = 0.005


class Program:
    """One of the examples, in a process of its own."""

    def __init__(self, name, *arguments):
        self.name = name
        self._command = [sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments]
        self._process = None

    def start(self, *more):
        environment = os.environ | {"NO_PROXY": "127.0.0.1"}
        self._process = subprocess.Popen([*self._command, *more], env=environment)

    def is_running(self):
        if self._process.poll():
            sys.exit(f"The {self.name} failed, with status {self._process.returncode}.")
        return self._process.returncode is None

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class Run:
    """The two programs and the link between them."""

    def __init__(self, file, folder, stack):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = host, port = free.getsockname()
        # The seed loses the first request, so that even a short file meets both kinds of loss.
        link = FaultyLink(f"http://{host}:{port}", lose_requests=1 / 7, lose_answers=1 / 7, seed=1)
        link.round_trip, link.lose_next_answers = 0.1, 1
        self.link = stack.enter_context(link)
        self.kills = Counter()
        self._file = file
        self._outbox = stack.enter_context(Outbox(folder / "outbox.db"))
        self._database = stack.enter_context(connect(folder / "server.db"))
        self._server = Program("server", folder / "server.db", str(port))
        self._client = Program("client", folder / "outbox.db", link.url)
        stack.callback(self._server.kill)
        stack.callback(self._client.kill)

    def deliver(self, total, progress):
        task = progress.add_task("Delivering", total=total)
        self._start(BOTH)
        done = requests_before = 0
        while self._server.is_running() and self._client.is_running():
            [(arrived,)] = self.query("SELECT coalesce(max(id), 0) FROM lines")
            progress.update(task, completed=arrived)
            is_due = done < len(KILLS) and arrived >= total * (done + 1) / (len(KILLS) + 2)
            if is_due and self.link.requests > requests_before:
                self._kill(KILLS[done])
                progress.print(f"Killed the {' and the '.join(KILLS[done])} at line {arrived:,}.")
                self._start(KILLS[done])
                done, requests_before = done + 1, self.link.requests
            time.sleep(POLL_SECONDS)

    def query(self, sql):
        return self._database.read(lambda tx: tx.execute(sql))

    def _kill(self, names):
        for program in (self._client, self._server):
            if program.name in names:
                program.kill()
                self.kills[program.name] += 1

    def _start(self, names):
        if "server" in names:
            self._server.start()
            while self._server.is_running() and not is_listening(self._address):
                time.sleep(POLL_SECONDS)
        if "client" in names:
            is_queued = any(self._outbox.counts().values())
            self._client.start(*([] if is_queued else [self._file]))


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def read_lines(file):
    try:
        with open(file, encoding="utf-8-sig") as text:
            return [line.rstrip("\n") for line in text]
    except OSError as error:
        sys.exit(f"Cannot read {file!r}: {error.strerror}.")
    except UnicodeDecodeError:
        sys.exit(f"{file!r} is not UTF-8 text. Save it as UTF-8, or choose another file.")


def compare(lines, rows):
    """`rows` are the server's (number, text) in the order of arrival."""
    arrived = set()
    highest = out_of_order = 0
    for number, text in rows:
        if number not in arrived and 0 < number <= len(lines) and lines[number - 1] == text:
            arrived.add(number)
            out_of_order += number < highest
            highest = max(highest, number)
    lost, doubled = len(lines) - len(arrived), len(rows) - len(arrived)
    return {"lost": lost, "doubled": doubled, "out of order": out_of_order}


def main(file):
    lines = read_lines(file)
    print(f"Sending the {len(lines):,} lines of {file!r} over a link that loses 1 message in 7.")
    with ExitStack() as stack:
        run = Run(file, Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        with Progress(*Progress.get_default_columns()[:2], MofNCompleteColumn()) as progress:
            run.deliver(len(lines), progress)
        faults = compare(lines, run.query("SELECT number, text FROM lines ORDER BY id"))
    link = run.link
    print(f"Requests: {link.requests}, of which {link.lost_requests} dropped.", end=" ")
    print(f"Answers dropped: {link.lost_answers}.")
    print(f"Kills: {run.kills['client']} of the client, {run.kills['server']} of the server.")
    print("The server's database, against the file:")
    for fault, count in faults.items():
        print(f"  {fault}: {count}")
    return 1 if any(faults.values()) else 0


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1]))
