"""For whoever runs the service: its health and its metrics."""

from typing import Any

from litestar import route
from litestar.plugins.prometheus import PrometheusController
from litestar.types import ControllerRouterHandler

from sendonce.dm.service.http.answer import Answer, as_json
from sendonce.dm.service.http.call import Call
from sendonce.dm.service.records import accounts


@route("/healthz", http_method=["GET", "HEAD"], include_in_schema=False)
async def health(request: Call) -> Answer[dict[str, str]]:
    await request.look_up(accounts.any_exist)
    return Answer(as_json({"status": "ok"}))


async def _signed_in(request: Any, _: object) -> None:
    await Call(request.scope).read(lambda _, me: me)


class Metrics(PrometheusController):
    guards = (_signed_in,)
    include_in_schema = False


ROUTES: list[ControllerRouterHandler] = [health, Metrics]
