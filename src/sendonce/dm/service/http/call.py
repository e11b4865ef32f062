"""A request, and the transaction that it runs in.

The caller is identified inside that same transaction, so a request leaves the event loop once and
a revoked token stops working on every node at once.
"""

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import unquote

import litestar

from sendonce.db import Transaction
from sendonce.dm.service.content import decode_json
from sendonce.dm.service.http.answer import Answer, as_json
from sendonce.dm.service.http.node import Node
from sendonce.dm.service.problems import ProblemError, forbidden
from sendonce.dm.service.records import accounts, tokens
from sendonce.dm.service.records.columns import digest
from sendonce.server import Request, Response, handle_idempotent

T = TypeVar("T")
Work = Callable[[Transaction, str], T]  # Of a transaction, and of the signed-in account.

COOKIE = "dm_session"
OWNER = "sendonce-owner"


class Call(litestar.Request[Any, Any, Any]):
    @property
    def node(self) -> Node:
        node: Node = self.app.state["node"]
        return node

    @cached_property
    def plain(self) -> Request:
        """As the library takes it, without its body so far."""
        scope = self.scope
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        query = scope["query_string"].decode("latin-1")
        return Request(self.method, scope["path"], headers, b"", query)

    async def json(self) -> Any:
        """Litestar checks what this returns against the handler's `data`."""
        self.plain.body = await self.body()
        try:
            return decode_json(self.plain.body.removeprefix(b"\xef\xbb\xbf"))
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise ProblemError(400, "invalid_body", f"The body is not JSON: {error}.") from None

    def token_hash(self) -> bytes:
        scheme, _, token = self.plain.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return digest(token)
        if COOKIE not in self.cookies:
            raise ProblemError(401, "unauthenticated", "Sign in, or send Authorization: Bearer.")
        # Another origin's page can make a browser send the cookie, but never this header.
        if self.method != "GET" and OWNER not in self.plain.headers:
            detail = "A write that relies on the cookie must name its account in Sendonce-Owner."
            raise ProblemError(403, "owner_required", detail)
        return digest(self.cookies[COOKIE])

    def signed_in(self, work: Work[T], custodians: bool = False) -> Callable[[Transaction], T]:
        """With `custodians`, `?for=` makes the work that of the agent that it names."""
        token_hash = self.token_hash()
        query = self.query_params if self.plain.query else None
        agent = query and query.get("for")
        owner = self.plain.headers.get(OWNER) or (query and query.get("owner"))

        def run(tx: Transaction) -> T:
            me = tokens.account_of(tx, token_hash)
            if owner and unquote(owner).lower() != me:
                detail = "This request was written under another account. Sign in as that one."
                raise ProblemError(401, "wrong_owner", detail)
            if self.method != "GET":
                self.node.writes.spend(me)
            if agent and not custodians and agent.lower() != me:
                raise forbidden(
                    "A custodian may read an agent's drafts and manage its tokens only."
                )
            return work(tx, accounts.self_or_agent(tx, me, agent) if agent else me)

        return run

    async def look_up(self, work: Callable[[Transaction], T]) -> T:
        """A read that asks for no sign-in."""
        return await asyncio.to_thread(self.node.database.read, work)

    async def read(self, work: Work[T], custodians: bool = False) -> T:
        return await self.look_up(self.signed_in(work, custodians))

    async def show(self, work: Work[T], custodians: bool = False) -> Answer[T]:
        return Answer(await self.read(lambda tx, me: as_json(work(tx, me)), custodians))

    async def write(self, work: Work[T], custodians: bool = False) -> T:
        """Keeps no record of the answer, which may hold a secret."""
        result = await self.node.database.transact_async(self.signed_in(work, custodians))
        self.node.watcher.nudge()
        return result

    async def write_once(self, work: Work[object], status: int, require_key: bool) -> Response:
        """The key, the answer and the effect commit together."""

        def keyed(tx: Transaction, me: str) -> Response:
            headers = {**self.plain.headers, "content-type": "application/json", OWNER: me}
            request = Request(
                self.method, self.plain.path.lower(), headers, self.plain.body, self.plain.query, me
            )
            return handle_idempotent(
                tx, request, lambda tx, _: as_json(work(tx, me), status), require_key
            )

        return await self.write(keyed)
