"""The least that an HTTP server can do, so that a drain measures the outbox.

It answers 201 to every POST. A GET tells how many different keys have come since the last GET.
"""

import asyncio
import socket
import sys
import urllib.request
from contextlib import contextmanager

import httptools
import uvloop

from tests.support.servers import ServerProcess

keys = set()


class Sink(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_header(self, name, value):
        if name.lower() == b"idempotency-key":
            keys.add(value)

    def on_message_complete(self):
        body = b"{}"
        if self.parser.get_method() == b"GET":
            body = b"%d" % len(keys)
            keys.clear()
        head = b"HTTP/1.1 201 Created\r\ncontent-type: application/json\r\ncontent-length: %d"
        self.transport.write(head % len(body) + b"\r\n\r\n" + body)


@contextmanager
def running_sink():
    with ServerProcess("-m", "benchmarks.sink", "{fd}") as server:
        arrived(server.url)
        yield server.url


def arrived(url):
    with urllib.request.urlopen(url) as response:
        return int(response.read())


async def serve(fd):
    server = await asyncio.get_running_loop().create_server(Sink, sock=socket.socket(fileno=fd))
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
