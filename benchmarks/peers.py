"""Other durable queues, each syncing every commit, behind one small interface."""

import json
import threading
import uuid

import huey
import litequeue
import persistqueue
from pyreqwest.client import SyncClientBuilder


class Huey:
    """Keeps no order, and deletes a task before it runs."""

    def __init__(self, folder):
        self._huey = huey.SqliteHuey(filename=str(folder / "huey.db"), fsync=True, results=False)

        @self._huey.task()
        def deliver(payload):
            self._send(payload)

        self.add = deliver
        self.size = self._huey.pending_count

    def work(self, send):
        self._send = send
        while task := self._huey.dequeue():
            self._huey.execute(task)


class PersistQueue:
    def __init__(self, folder):
        self._queue = persistqueue.SQLiteAckQueue(str(folder), multithreading=True)
        self.add = self._queue.put
        self.size = self._queue.qsize

    def work(self, send):
        while True:
            try:
                item = self._queue.get(block=False, raw=True)
            except persistqueue.Empty:
                return
            send(item["data"])
            self._queue.ack(id=item["pqid"])


class LiteQueue:
    def __init__(self, folder):
        self._queue = litequeue.LiteQueue(str(folder / "lite.db"))
        self._queue.conn.execute("PRAGMA synchronous = FULL")
        self._lock = threading.Lock()  # It has one connection.
        self.size = self._queue.qsize

    def add(self, payload):
        text = json.dumps(payload)
        with self._lock:
            self._queue.put(text)


QUEUES = {"huey": Huey, "persist-queue": PersistQueue, "litequeue": LiteQueue}


def poster(url):
    """A peer's `send`, on the HTTP client that sendonce uses."""
    client = SyncClientBuilder().build()

    def post(payload):
        headers = {"content-type": "application/json", "idempotency-key": str(uuid.uuid4())}
        request = client.post(url).headers(headers).body_bytes(json.dumps(payload).encode())
        status = request.build().send().status
        assert status == 201, status

    return post


def in_threads(count, work):
    threads = [threading.Thread(target=work) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
