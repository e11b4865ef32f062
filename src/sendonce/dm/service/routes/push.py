"""Push subscriptions."""

import re
from base64 import urlsafe_b64decode
from typing import Annotated

from litestar import delete, get, put
from litestar.params import JSONBody
from msgspec import Meta, Struct

from sendonce.db import Transaction
from sendonce.dm.service.http.answer import Answer, as_json
from sendonce.dm.service.http.call import Call
from sendonce.dm.service.problems import bad_field
from sendonce.dm.service.push import keys
from sendonce.dm.service.records import subscriptions, tokens
from sendonce.dm.service.records.columns import new_id
from sendonce.dm.service.shapes import PushSettings

# A whole URL, without credentials, a fragment, or the braces of an outbox's `params`.
_ENDPOINT = re.compile(r"https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?/[!$-z|~]*")


class BrowserKeys(Struct, forbid_unknown_fields=True):
    p256dh: Annotated[str, Meta(pattern="^[A-Za-z0-9_-]{87}=?$")]
    auth: Annotated[str, Meta(pattern="^[A-Za-z0-9_-]{22}(==)?$")]


class NewSubscription(Struct):
    """As the browser's `PushSubscription.toJSON()` gives it. Other fields are ignored."""

    endpoint: Annotated[str, Meta(max_length=2000)]
    keys: BrowserKeys


@get("/push")
async def get_push_settings(request: Call) -> Answer[PushSettings]:
    """The key to subscribe with, and this session's endpoint."""

    def settings(tx: Transaction, _: str) -> PushSettings:
        endpoint = subscriptions.endpoint_of(tx, request.token_hash())
        return PushSettings(request.node.notifier.public_key, endpoint)

    return await request.read_as_answer(settings)


@put("/push", status_code=204)
async def subscribe(request: Call, data: JSONBody[NewSubscription]) -> Answer[None]:
    """Have others' messages pushed to this browser, until this session ends."""

    def put_subscription(tx: Transaction, me: str) -> None:
        if not (
            _ENDPOINT.fullmatch(data.endpoint) and request.node.notifier.accepts(data.endpoint)
        ):
            raise bad_field("endpoint", "A push service must be at a public https address.")
        public_key, auth_secret = (
            urlsafe_b64decode(each + "==") for each in (data.keys.p256dh, data.keys.auth)
        )
        try:
            keys.check_public_key(public_key)
        except ValueError:
            raise bad_field("keys.p256dh", "The browser's key is not one on P-256.") from None
        new = subscriptions.Subscription(
            new_id(), me, data.endpoint, public_key, auth_secret, request.site
        )
        tokens.account_of_locked(tx, request.token_hash())
        subscriptions.put(tx, request.token_hash(), new)

    await request.write(put_subscription)
    return Answer(as_json(None))


@delete("/push", status_code=204)
async def unsubscribe(request: Call) -> Answer[None]:
    """End this session's subscription."""
    await request.write(lambda tx, _: subscriptions.end_for_session(tx, request.token_hash()))
    return Answer(as_json(None))


ROUTES = [get_push_settings, subscribe, unsubscribe]
