"""The gateway's routes."""

import time
from contextlib import closing
from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from adbandit.gateway import metrics
from adbandit.gateway.answers import STATUSES, Accepted, Reason, Refusal, RefusedError
from adbandit.gateway.door import Door
from adbandit.gateway.gateway import Gateway
from adbandit.gateway.openapi import openapi
from schemas.settings import Settings

_JSON = "application/json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def create_app(settings: Settings, gateway: Gateway) -> Starlette:
    door, document = Door(settings), openapi(settings, bool(settings.gateway_token))

    async def decide(request: Request, body: bytes) -> Response:
        began = time.monotonic()
        answer = await gateway.decide(body, lambda: _has_gone(request))
        metrics.DECIDE_SECONDS.observe(time.monotonic() - began)
        return Response(answer, media_type=_JSON)

    async def feedback(_: Request, body: bytes) -> Response:
        accepted = Accepted(accepted=await gateway.feedback(body))
        return Response(accepted.model_dump_json(), media_type=_JSON)

    async def describe(_: Request) -> Response:
        return JSONResponse(document)

    async def healthz(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(_: Request) -> Response:
        problem = gateway.why_not_ready()
        return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)

    async def measure(_: Request) -> Response:
        return Response(generate_latest(metrics.REGISTRY), media_type=CONTENT_TYPE_LATEST)

    routes = [
        Route("/decide", partial(door.let_in, decide), methods=["POST"]),
        Route("/feedback", partial(door.let_in, feedback), methods=["POST"]),
        Route("/openapi.json", describe),
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        Route("/metrics", measure),
    ]
    handlers = {RefusedError: _refused, HTTPException: _no_such_route}
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False
    return app


def _has_gone(request: Request) -> bool:
    """Whether the caller has closed the connection, found by receiving without waiting.

    Starlette's `is_disconnected` does that by cancelling the task, which is many times slower.
    """
    with closing(request.receive().__await__()) as receiving:
        try:
            next(receiving)
        except StopIteration as received:
            return bool(received.value["type"] == "http.disconnect")
    return False


def _refuse(reason: Reason, detail: str) -> Response:
    metrics.REFUSED.labels(reason).inc()
    status, body = STATUSES[reason], Refusal(reason=reason, detail=detail).model_dump_json()
    return Response(body, status, _HEADERS.get(status), _JSON)


async def _refused(_: Request, error: Exception) -> Response:
    assert isinstance(error, RefusedError)
    return _refuse(error.reason, error.detail)


async def _no_such_route(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    reason: Reason = "not_found" if error.status_code == STATUSES["not_found"] else "wrong_method"
    response = _refuse(reason, "use POST /decide or POST /feedback, as GET /openapi.json describes")
    response.headers.update(error.headers or {})
    return response
