"""Groups."""

from typing import Annotated

from litestar import delete, patch, post
from litestar.params import FromPath, JSONBody
from msgspec import Meta, Struct

from sendonce.db import Transaction
from sendonce.dm.service.http.answer import Answer
from sendonce.dm.service.http.call import Call
from sendonce.dm.service.records import groups, summaries
from sendonce.dm.service.routes.parameters import KEY, OPTIONAL_KEY, Id, Name, with_parameters
from sendonce.dm.service.shapes import Summary

ONE = "/groups/{address:str}"


class Members(Struct, forbid_unknown_fields=True):
    members: Annotated[list[Id], Meta(max_length=groups.MAX_MEMBERS)]


class NewGroup(Members):
    name: Name | None = None
    slug: Id | None = None


class GroupName(Struct, forbid_unknown_fields=True):
    name: Name


@post("/groups", operation_class=with_parameters(KEY))
async def create_group(request: Call, data: JSONBody[NewGroup]) -> Answer[Summary]:
    """Make a group of yourself and these members."""

    def create(tx: Transaction, me: str) -> Summary:
        return summaries.get(tx, me, groups.create(tx, me, data.slug, data.name, data.members))

    return Answer(await request.write_idempotent(create, 201, require_key=True))


@patch(ONE, operation_class=with_parameters(OPTIONAL_KEY))
async def rename_group(
    request: Call, address: FromPath[str], data: JSONBody[GroupName]
) -> Answer[Summary]:
    """Rename a group that you are in."""

    def rename(tx: Transaction, me: str) -> Summary:
        groups.rename(tx, me, address, data.name)
        return summaries.get(tx, me, address)

    return Answer(await request.write_idempotent(rename, 200, require_key=False))


@post(f"{ONE}/members", status_code=200, operation_class=with_parameters(OPTIONAL_KEY))
async def add_members(
    request: Call, address: FromPath[str], data: JSONBody[Members]
) -> Answer[Summary]:
    """Add accounts to a group that you are in."""

    def add(tx: Transaction, me: str) -> Summary:
        groups.add_members(tx, me, address, data.members)
        return summaries.get(tx, me, address)

    return Answer(await request.write_idempotent(add, 200, require_key=False))


@delete(
    ONE + "/members/{account:str}", status_code=204, operation_class=with_parameters(OPTIONAL_KEY)
)
async def remove_member(
    request: Call, address: FromPath[str], account: FromPath[str]
) -> Answer[None]:
    """Leave a group, or remove someone from a group that you made."""

    def remove(tx: Transaction, me: str) -> None:
        groups.remove_member(tx, me, address, account)

    return Answer(await request.write_idempotent(remove, 204, require_key=False))


ROUTES = [create_group, rename_group, add_members, remove_member]
