"""The dashboard's HTTP server."""

import socket
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from adbandit.dashboard.campaign_view import campaign_view
from adbandit.dashboard.choices import Choices
from adbandit.dashboard.data import Data, MissingCampaignError
from adbandit.dashboard.overview import overview, without_redis
from adbandit.gateway.web import is_own_host, server_for
from schemas.errors import UnavailableError, UserError, explain
from schemas.printing import printable
from schemas.settings import Settings
from worker.store.connection import Connection

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_SECONDS_TO_FINISH = 5


@contextmanager
def open_dashboard(
    redis: Connection, settings: Settings, listener: socket.socket, names: Collection[str] = ()
) -> Iterator[Future[None]]:
    """Serve in another thread, whose end the result waits for.

    `names` are the host names, besides localhost, under which browsers may ask for the page.
    """
    with closing(Data(redis, settings)) as data, ThreadPoolExecutor(1) as thread:
        server = server_for(_guarded(_app(data), names), _SECONDS_TO_FINISH)
        try:
            yield thread.submit(server.run, [listener])
        finally:
            server.should_exit = True


def _app(data: Data) -> Starlette:
    def api(path: str, view: Callable[[Data, Choices], dict[str, Any]]) -> Route:
        def answer(request: Request) -> Response:
            try:
                choices = Choices.model_validate(dict(request.query_params))
            except ValidationError as error:
                return JSONResponse({"error": f"This address is wrong: {explain(error)}."}, 400)
            try:
                return JSONResponse(view(data, choices))
            except MissingCampaignError as error:
                return JSONResponse({"error": printable(str(error))}, 404)
            except (UnavailableError, UserError) as error:
                return JSONResponse(without_redis(str(error)), 503)

        return Route(path, answer)

    page = StaticFiles(packages=[("adbandit.dashboard", "static")], html=True)
    routes = [api("/api/overview", overview), api("/api/campaign", campaign_view)]
    return Starlette(routes=[*routes, Mount("/", page)])


def _guarded(app: ASGIApp, names: Collection[str]) -> ASGIApp:
    allowed = {name.lower() for name in names}
    refusal = PlainTextResponse("Start the dashboard with --allow-host for this name.", 403)

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        is_foreign = scope["type"] == "http" and not is_own_host(
            Headers(scope=scope).get("host", ""), allowed
        )
        await (refusal if is_foreign else app)(scope, receive, send_with_headers)

    return guard
