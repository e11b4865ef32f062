"""Whether the service can be reached, its health and its metrics."""

from typing import Annotated, Any

from litestar import get, route
from litestar.params import QueryParameter
from litestar.plugins.prometheus import PrometheusController
from litestar.types import ControllerRouterHandler

from sendonce.dm.service.http.answer import Answer, as_json
from sendonce.dm.service.http.call import Call
from sendonce.dm.service.records import accounts
from sendonce.dm.service.shapes import Pong


@get("/ping")
async def ping(nonce: Annotated[str, QueryParameter(max_length=64)] = "") -> Answer[Pong]:
    """Show that the service itself answers, and not a gateway, a sign-in page or a cache."""
    return Answer(as_json(Pong("dm", nonce)))


@route("/healthz", http_method=["GET", "HEAD"], include_in_schema=False)
async def health(request: Call) -> Answer[dict[str, str]]:
    await request.read_without_sign_in(accounts.any_exist)
    return Answer(as_json({"status": "ok"}))


async def _signed_in(request: Any, _: object) -> None:
    await Call(request.scope).read(lambda _, me: me)


class Metrics(PrometheusController):
    guards = (_signed_in,)
    include_in_schema = False


ROUTES: list[ControllerRouterHandler] = [health, Metrics]
