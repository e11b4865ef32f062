"""Drafts."""

import re
from typing import Annotated, Any

import msgspec
from litestar import delete, get, put
from litestar.params import FromPath, JSONBody
from msgspec import Meta

from sendonce.db import Transaction
from sendonce.dm.service.content import Content
from sendonce.dm.service.http.answer import Answer, as_json
from sendonce.dm.service.http.call import Call
from sendonce.dm.service.problems import bad_field
from sendonce.dm.service.records import conversations, drafts
from sendonce.dm.service.records.columns import PAST_THE_END
from sendonce.dm.service.routes.parameters import (
    COMPRESSED,
    FOR,
    KEY_PATTERN,
    OPTIONAL_KEY,
    OPTIONAL_VERSION,
    VERSION,
    Limit,
    Position,
    also_takes,
)
from sendonce.dm.service.shapes import Draft, Page

PATH = "/conversations/{address:str}/draft"

# A proxy that compresses may have made our ETag a weak one.
_IF_MATCH = re.compile(r'(?:W/)?("?)([0-9]{1,15})\1')


class NewDraft(Content, kw_only=True):
    message_key: Annotated[str, Meta(pattern=KEY_PATTERN)] | None = None
    # Ignored, so that a fetched draft can be edited and put back.
    address: Any = None
    version: Any = None
    updated_at: Any = None


@get("/drafts", middleware=[COMPRESSED], operation_class=also_takes(FOR))
async def list_drafts(
    request: Call, cursor: Position = PAST_THE_END, limit: Limit = 50
) -> Answer[Page[Draft]]:
    """Your drafts, or your agent's."""
    return await request.show(
        lambda tx, whose: drafts.list_for(tx, whose, cursor, limit), custodians=True
    )


@get(PATH, operation_class=also_takes(FOR))
async def get_draft(request: Call, address: FromPath[str]) -> Answer[Draft]:
    """Your draft in this conversation, or your agent's."""
    draft = await request.read(
        lambda tx, whose: drafts.get(tx, conversations.get(tx, whose, address)), custodians=True
    )
    return _answer(draft, {})


@put(PATH, operation_class=also_takes(VERSION, OPTIONAL_KEY))
async def save_draft(
    request: Call, address: FromPath[str], data: JSONBody[NewDraft]
) -> Answer[Draft]:
    """Save the draft, unless it has changed since the version in If-Match."""

    def save(tx: Transaction, me: str) -> drafts.Saved:
        version = _based_on(request)
        if version is None:
            why = "send the version that this is based on, or 0 for a new draft."
            raise bad_field("If-Match", why, "version_required", 428)
        if data.message_key and data.message_key == request.plain.key:
            raise bad_field("message_key", "this is the save's own key. A message needs another.")
        return drafts.save(tx, me, address, data, version, data.message_key)

    response = await request.write_once(save, 200, require_key=False)
    if not response.is_success:
        return Answer(response)
    # A replay brings the same words with it, so the stored answer needs none.
    saved = msgspec.json.decode(response.body, type=drafts.Saved)
    return _answer(Draft(**data.fields(), **msgspec.structs.asdict(saved)), dict(response.headers))


@delete(PATH, status_code=204, operation_class=also_takes(OPTIONAL_VERSION, OPTIONAL_KEY))
async def delete_draft(request: Call, address: FromPath[str]) -> Answer[None]:
    """Delete the draft, unless it has changed since the version in If-Match."""

    def remove(tx: Transaction, me: str) -> None:
        drafts.delete(tx, me, address, _based_on(request))

    return Answer(await request.write_once(remove, 204, require_key=False))


def _based_on(request: Call) -> int | None:
    header = request.plain.headers.get("if-match")
    if header is None:
        return None
    if match := _IF_MATCH.fullmatch(header.strip()):
        return int(match[2])
    raise bad_field("If-Match", 'expected a version, such as 3 or "3".')


def _answer(draft: Draft, headers: dict[str, str]) -> Answer[Draft]:
    return Answer(as_json(draft, 200, headers | {"etag": f'"{draft.version}"'}))


ROUTES = [list_drafts, get_draft, save_draft, delete_draft]
