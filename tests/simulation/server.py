"""The real `handle_idempotent` and `Batch` on a real database, in a server that has bad days."""

import json
import math
import pickle
from functools import partial

from sendonce import Answer
from sendonce.db import Transaction
from sendonce.server import RefusalError, Response, forget_result, handle_idempotent, problem
from sendonce.server.batch import BATCH_PATH, Batch
from sendonce.server.pipeline.steps import with_echo
from tests.simulation.gateway import not_now
from tests.simulation.messages import message_of
from tests.simulation.plain_server import Reply, new_id
from tests.simulation.setting import BAD_ROUTE

EFFECTS = "CREATE TABLE effects (id {serial}, account TEXT, key TEXT, message BYTEA)"
_HINTS = ["retry-after", "retry-after", None]


class DiedError(BaseException):
    """Not an `Exception`, since no code can catch its own death."""


class HandlerError(Exception):
    pass


class Server:
    def __init__(self, world, setting, database, judge):
        self._world = world
        self._setting = setting
        self._database = database
        self._judge = judge
        self._running = set()
        self._last_effect = 0
        self._first_seen = {}

    def answer(self, request):
        """None if the server died over it."""
        try:
            response = self._batch(request) if request.path == BATCH_PATH else self._one(request)
        except DiedError:
            return None
        headers = dict(response.headers)
        if not self._setting.is_sendonce:
            headers.pop("idempotency-key", None)
            response.body = response.body.replace(b"target_gone", b"gone")
        elif self._setting.batches:
            headers["sendonce-batch"] = BATCH_PATH
        return Reply(Answer(response.body, response.status, headers))

    def transact(self, work):
        def work_then_commit(tx):
            result = work(_Transaction(self, tx))
            if self._world.strikes("server dies before its commit"):
                raise DiedError
            return result

        try:
            result = self._database.transact(work_then_commit)
        finally:
            self._report_effects()
        if self._world.strikes("server dies after its commit"):
            raise DiedError
        return result

    def is_running(self, lock_name):
        return any(key in lock_name and account in lock_name for account, key in self._running)

    def _batch(self, request):
        batch = Batch(request)

        def run(order, serve):
            for number in order:
                if batch.may_run(number):
                    batch.record(number, serve(batch.requests[number]))
                else:
                    self._world.note("request of a batch not run", batch.requests[number].key)

        if self._setting.batch_shares_commit:
            order = range(len(batch.requests))
            self.transact(lambda tx: run(order, lambda each: self._handle(each, tx)))
        else:
            lanes = batch.lanes()
            self._world.random.shuffle(lanes)
            run([number for lane in lanes for number in lane], self._one)
        return batch.response()

    def _one(self, request):
        """As on PostgreSQL, it holds its key while others run."""
        name = request.headers.get("authorization", ""), message_of(request).key
        if name not in self._running:
            self._running.add(name)
            self._world.pause(0, 5 if self._world.strikes("server slow", request.key) else 0.02)
            self._running.remove(name)
        return self.transact(partial(self._handle, request))

    def _handle(self, request, tx):
        world, key = self._world, message_of(request).key
        if world.strikes("server overloaded", key):
            return not_now(world, world.random.choice([429, 503]), world.random.choice(_HINTS), 2)
        if request.path == BAD_ROUTE:
            world.note(f"a route always answers {self._setting.bad_route[0]}", key)
            return not_now(world, *self._setting.bad_route, 1)
        request.owner = request.headers.get("authorization")
        if not self._setting.is_sendonce:
            self._forget_if_old(tx, request)
        try:
            response = handle_idempotent(tx, request, self._handler)
        except HandlerError:
            return with_echo(request, problem(500, "internal_error", "The server failed."))
        if not response.is_success:
            code = json.loads(response.body)["code"]
            world.note(f"server says {code}", key)
            self._judge.server_said(key, code)
            if code == "gone" and not self._setting.is_sendonce:  # It goes without the echo.
                self._judge.server_said(key, "refused")
        elif request.method == "OPTIONS":
            world.note(f"server says {dict(response.headers)['idempotency-key'].split()[0]}", key)
        elif ("idempotent-replayed", "true") in response.headers:
            world.note("answer replayed", key)
        elif world.strikes("result deleted", key):
            forget_result(tx, request.owner, key)
        return response

    def _handler(self, tx, request):
        """It writes first, so that each failure has something to undo."""
        message, server_id = message_of(request), new_id(self._world)
        row = request.owner, request.key, pickle.dumps((message, server_id))
        tx.execute("INSERT INTO effects (account, key, message) VALUES (?, ?, ?)", row)
        if self._world.strikes("handler raises", request.key):
            raise HandlerError
        if message.is_invalid or self._world.strikes("handler refuses", request.key):
            self._judge.server_said(request.key, "refused")
            return problem(422, "invalid", "That is not allowed.")
        if self._world.strikes("handler says gone", request.key):
            self._judge.server_said(request.key, "refused")
            raise RefusalError(problem(410, "gone", "That folder was deleted."))
        return Response(message.result(server_id), 201)

    def _forget_if_old(self, tx, request):
        name = request.owner, request.key
        if self._world.now > self._first_seen.get(name, math.inf) + self._setting.forgets_after:
            self._world.note("server forgets a key", request.key)
            tx.execute("DELETE FROM sendonce_keys WHERE owner = ? AND key = ?", name)
            del self._first_seen[name]

    def _report_effects(self):
        """The judge hears only of what is committed."""
        sql = "SELECT id, account, key, message FROM effects WHERE id > ? ORDER BY id"
        for row in self._database.read(lambda tx: tx.execute(sql, (self._last_effect,))):
            self._last_effect, account, key, message = row
            self._first_seen.setdefault((account, key), self._world.now)
            self._judge.arrived(account, *pickle.loads(message))


@Transaction.register
class _Transaction:
    """SQLite's, but a key can be locked, and any further commit can be lost to a crash too."""

    def __init__(self, server, tx):
        self.database = server
        self._tx = tx

    def __getattr__(self, name):
        return getattr(self._tx, name)

    def lock(self, name, wait=None):
        return not self.database.is_running(name)
