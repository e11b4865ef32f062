"""A proxy on loopback that reads PostgreSQL's protocol, to count round trips and to cut commits."""

import select
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.servers import listening_socket


class Proxy:
    """Append (lets_the_commit_through, then) to `faults`, and it cuts the next write's COMMIT."""

    def __init__(self, url):
        self.faults = []
        self.trips = []  # For each time that a client asked for answers, the statements it sent.
        self.ending_of_reads = threading.Event()  # Clear it to hold back their COMMIT.
        self.ending_of_reads.set()
        self._port = urlsplit(url).port
        self._listener = listening_socket()
        port = self._listener.getsockname()[1]
        self.url = (
            url.replace(f":{self._port}/", f":{port}/") + "?sslmode=disable&gssencmode=disable"
        )

    def __enter__(self):
        _in_background(self._accept)
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        while True:
            _in_background(self._forward, self._listener.accept()[0])

    def _forward(self, client):
        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.sendall(_message(client, header=4))
            prepared, trip, writes = {}, [], False
            while True:
                if client not in select.select([client, server], [], [])[0]:
                    if not (data := server.recv(65536)):
                        return None
                    client.sendall(data)
                    continue
                message = _message(client)
                kind, fields = message[:1], message[5:].split(b"\0")
                if kind == b"P":  # Parse
                    prepared[fields[0]] = fields[1].decode()
                elif kind == b"B":  # Bind
                    trip.append(prepared[fields[1]])
                    writes |= "READ COMMITTED" in trip[-1]
                elif kind == b"E" and trip[-1] == "COMMIT":  # Execute
                    if not writes:
                        self.ending_of_reads.wait()
                    elif self.faults:
                        return self._cut(server, message + _message(client))
                elif kind in b"SHQ":  # Sync, Flush, Query
                    self.trips.append(trip)
                    trip = []
                server.sendall(message)

    def _cut(self, server, commit):
        lets_through, then = self.faults.pop()
        if lets_through:
            server.sendall(commit)
            server.recv(65536)
        then()


def _message(source, header=5):
    head = source.recv(header, socket.MSG_WAITALL)
    if len(head) < header:
        raise ConnectionError
    length = int.from_bytes(head[-4:]) - 4
    return head + (source.recv(length, socket.MSG_WAITALL) if length else b"")


def _in_background(work, *args):
    def run():
        with suppress(OSError):
            work(*args)

    threading.Thread(target=run, daemon=True).start()
