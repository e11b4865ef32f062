"""Drafts."""

import re
from typing import Annotated, Any

import msgspec
from litestar import delete, get, post, put
from litestar.params import FromPath, JSONBody, PathParameter
from msgspec import Meta

from sendonce.db import Transaction
from sendonce.dm.service.content import Content, Versions
from sendonce.dm.service.http.answer import Answer, as_json
from sendonce.dm.service.http.call import Call
from sendonce.dm.service.problems import bad_field
from sendonce.dm.service.records import conversations, drafts
from sendonce.dm.service.records.columns import NO_CURSOR
from sendonce.dm.service.routes.parameters import (
    COMPRESSED,
    FOR,
    KEY,
    KEY_PATTERN,
    OPTIONAL_KEY,
    OPTIONAL_VERSION,
    VERSION,
    Limit,
    Position,
    with_parameters,
)
from sendonce.dm.service.shapes import Draft, DraftState, Page

PATH = "/conversations/{address:str}/draft"
ALL = "/conversations/{address:str}/drafts"

Version = Annotated[int, PathParameter(ge=0, le=NO_CURSOR)]

# A proxy that compresses may have made our ETag a weak one.
_IF_MATCH = re.compile(r'(?:W/)?("?)([0-9]{1,15})\1')


class DraftContent(Content, kw_only=True):
    message_key: Annotated[str, Meta(pattern=KEY_PATTERN)] | None = None
    discard: Versions = []
    # Ignored, so that a fetched draft can be edited and put back.
    address: Any = None
    version: Any = None
    updated_at: Any = None


class NewDraft(DraftContent, kw_only=True):
    displace: bool = False


@get("/drafts", middleware=[COMPRESSED], operation_class=with_parameters(FOR))
async def list_drafts(
    request: Call, cursor: Position = NO_CURSOR, limit: Limit = 50
) -> Answer[Page[Draft]]:
    """Your drafts, or your agent's."""
    return await request.read_as_answer(
        lambda tx, whose: drafts.list_for(tx, whose, cursor, limit), custodians=True
    )


@get(PATH, operation_class=with_parameters(FOR))
async def get_draft(request: Call, address: FromPath[str]) -> Answer[Draft]:
    """Your draft in this conversation, or your agent's."""
    draft = await request.read(
        lambda tx, whose: drafts.get(tx, conversations.get(tx, whose, address)), custodians=True
    )
    return _answer(draft, {})


@put(PATH, operation_class=with_parameters(VERSION, OPTIONAL_KEY))
async def save_draft(
    request: Call, address: FromPath[str], data: JSONBody[NewDraft]
) -> Answer[Draft]:
    """Save the draft, in place of the version in If-Match. With `displace`, a newer one is kept."""

    def save(tx: Transaction, me: str) -> drafts.Saved:
        version = _based_on(request)
        if version is None:
            why = "Send in If-Match the version that this is based on, or 0 for a new draft."
            raise bad_field("If-Match", why, "version_required", 428)
        return drafts.save(tx, me, address, _edit(request, data), version, data.displace)

    response = await request.write_idempotent(save, 200, require_key=False)
    if not response.is_success:
        return Answer(response)
    # A replay brings the same words with it, so the stored answer needs none.
    saved = msgspec.json.decode(response.body, type=drafts.Saved)
    return _answer(Draft(**data.fields(), **msgspec.structs.asdict(saved)), dict(response.headers))


@delete(PATH, status_code=204, operation_class=with_parameters(OPTIONAL_VERSION, OPTIONAL_KEY))
async def delete_draft(request: Call, address: FromPath[str]) -> Answer[None]:
    """Delete the draft, unless it has changed since the version in If-Match."""

    def remove(tx: Transaction, me: str) -> None:
        drafts.delete(tx, me, address, _based_on(request))

    return Answer(await request.write_idempotent(remove, 204, require_key=False))


@get(ALL, middleware=[COMPRESSED], operation_class=with_parameters(FOR))
async def get_draft_state(request: Call, address: FromPath[str]) -> Answer[DraftState]:
    """Your draft in this conversation and the displaced ones, or your agent's."""
    return await request.read_as_answer(
        lambda tx, whose: drafts.state(tx, conversations.get(tx, whose, address)), custodians=True
    )


@post(ALL, operation_class=with_parameters(KEY))
async def add_displaced_draft(
    request: Call, address: FromPath[str], data: JSONBody[DraftContent]
) -> Answer[drafts.Saved]:
    """Keep these words as a displaced draft."""

    def add(tx: Transaction, me: str) -> drafts.Saved:
        return drafts.add_displaced(tx, me, address, _edit(request, data))

    return Answer(await request.write_idempotent(add, 201, require_key=True))


@delete(ALL + "/{version:int}", status_code=204, operation_class=with_parameters(OPTIONAL_KEY))
async def discard_draft(request: Call, address: FromPath[str], version: Version) -> Answer[None]:
    """Discard this version, be it the draft or a displaced one."""

    def discard(tx: Transaction, me: str) -> None:
        drafts.discard(tx, me, address, version)

    return Answer(await request.write_idempotent(discard, 204, require_key=False))


def _edit(request: Call, data: DraftContent) -> drafts.Edit:
    if data.message_key and data.message_key == request.plain.key:
        raise bad_field("message_key", "The message_key must differ from the save's own key.")
    return drafts.Edit(data, data.message_key, data.discard)


def _based_on(request: Call) -> int | None:
    header = request.plain.headers.get("if-match")
    if header is None:
        return None
    if match := _IF_MATCH.fullmatch(header.strip()):
        return int(match[2])
    raise bad_field("If-Match", 'If-Match must be a version, such as 3 or "3".')


def _answer(draft: Draft, headers: dict[str, str]) -> Answer[Draft]:
    return Answer(as_json(draft, 200, headers | {"etag": f'"{draft.version}"'}))


ROUTES = [
    list_drafts,
    get_draft,
    save_draft,
    delete_draft,
    get_draft_state,
    add_displaced_draft,
    discard_draft,
]
