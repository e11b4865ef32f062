"""A TCP proxy that adds a round trip, as if the database were in another building."""

import asyncio
import socket
import sys
from contextlib import contextmanager

import uvloop

from tests.support.servers import ServerProcess


class Side(asyncio.Protocol):
    def __init__(self, delay, other=None):
        self.delay, self.other = delay, other

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if self.delay:  # Timers of one length fire in order.
            asyncio.get_running_loop().call_later(self.delay, self.pass_on, data)
        else:
            self.pass_on(data)

    def pass_on(self, data):
        if not self.other.transport.is_closing():
            self.other.transport.write(data)

    def connection_lost(self, error):
        if self.other:
            asyncio.get_running_loop().call_later(self.delay, self.other.transport.close)


@contextmanager
def delayed_port(port, seconds):
    """Yields a port that leads to `port`. The whole delay is on the way back."""
    with ServerProcess("-m", "benchmarks.delay", "{fd}", port, seconds) as proxy:
        yield int(proxy.url.rpartition(":")[2])


async def serve(fd, port, seconds):
    loop, listener = asyncio.get_running_loop(), socket.socket(fileno=fd)
    listener.setblocking(False)
    while True:
        accepted, _ = await loop.sock_accept(listener)
        client, server = Side(0), Side(seconds)
        client.other, server.other = server, client
        await loop.create_connection(lambda server=server: server, "127.0.0.1", port)
        await loop.connect_accepted_socket(lambda client=client: client, accepted)


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
