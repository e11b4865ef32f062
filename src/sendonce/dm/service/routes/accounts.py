"""Accounts, invitations, agents and tokens."""

from litestar import delete, get, post
from litestar.params import FromPath, JSONBody
from msgspec import Struct

from sendonce.db import Transaction
from sendonce.dm.service import addresses
from sendonce.dm.service.http.answer import Answer, as_json
from sendonce.dm.service.http.call import Call
from sendonce.dm.service.records import accounts, codes, tokens
from sendonce.dm.service.routes.parameters import (
    FOR,
    OPTIONAL_KEY,
    Id,
    Limit,
    Name,
    Words,
    with_parameters,
)
from sendonce.dm.service.shapes import Account, Invitation, Me, NewToken, Page, Token


class NewAgent(Struct, forbid_unknown_fields=True):
    id: Id
    name: Name | None = None


class TokenName(Struct, forbid_unknown_fields=True):
    name: Name | None = None


@get("/me")
async def who_am_i(request: Call) -> Answer[Me]:
    """The account that is signed in."""
    return await request.read_as_answer(accounts.me)


@get("/accounts")
async def find_accounts(
    request: Call, q: Words = "", cursor: Words = "", limit: Limit = 50
) -> Answer[Page[Account]]:
    """The accounts whose id or name contains `q`."""
    return await request.read_as_answer(lambda tx, _: accounts.search(tx, q, cursor, limit))


@get("/accounts/{account:str}")
async def get_account(request: Call, account: FromPath[str]) -> Answer[Account]:
    """One account."""
    return await request.read_as_answer(lambda tx, _: accounts.get(tx, account))


@post("/invitations")
async def invite(request: Call) -> Answer[Invitation]:
    """Make a link with which one person can join."""

    def issue(tx: Transaction, _: str) -> Invitation:
        return codes.issue(tx, "invitation", _locked_person(tx, request), request.site)

    return Answer(as_json(await request.write(issue), 201))


@get("/agents")
async def list_agents(
    request: Call, cursor: Words = "", limit: Limit = 50
) -> Answer[Page[Account]]:
    """The agents in your custody."""
    return await request.read_as_answer(lambda tx, me: accounts.agents_of(tx, me, cursor, limit))


@post("/agents", operation_class=with_parameters(OPTIONAL_KEY))
async def create_agent(request: Call, data: JSONBody[NewAgent]) -> Answer[Account]:
    """Make an agent, in your custody."""

    def create(tx: Transaction, me: str) -> Account:
        agent = addresses.of_kind(addresses.AGENT, data.id, "id")
        return accounts.create(tx, agent, data.name, accounts.require_person(me))

    return Answer(await request.write_idempotent(create, 201, require_key=False))


@get("/tokens", operation_class=with_parameters(FOR))
async def list_tokens(request: Call, cursor: Words = "", limit: Limit = 50) -> Answer[Page[Token]]:
    """Your tokens, or your agent's."""
    return await request.read_as_answer(
        lambda tx, whose: tokens.list_for(tx, whose, cursor, limit), custodians=True
    )


@post("/tokens", operation_class=with_parameters(FOR))
async def create_token(request: Call, data: JSONBody[TokenName | None] = None) -> Answer[NewToken]:
    """Make a token for yourself or your agent. Its secret is shown only now."""

    def create(tx: Transaction, whose: str) -> NewToken:
        _locked_person(tx, request)
        return tokens.create(tx, whose, data.name if data else None)

    return Answer(as_json(await request.write(create, custodians=True), 201))


@delete("/tokens/{token_id:str}", status_code=204)
async def revoke_token(request: Call, token_id: FromPath[str]) -> Answer[None]:
    """Revoke a token of yours, or of your agent's."""
    await request.write_limited(
        None, lambda tx, me: tokens.revoke(tx, me, token_id), custodians=True
    )
    return Answer(as_json(None))


def _locked_person(tx: Transaction, request: Call) -> str:
    return accounts.require_person(tokens.account_of_locked(tx, request.token_hash()))


ROUTES = [
    who_am_i,
    find_accounts,
    get_account,
    invite,
    list_agents,
    create_agent,
    list_tokens,
    create_token,
    revoke_token,
]
