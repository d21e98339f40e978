"""The gateway's routes, and who may use them."""

import asyncio
import hmac
import time
from collections.abc import Awaitable, Callable
from contextlib import closing

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from adbandit.gateway import metrics
from adbandit.gateway.answers import STATUSES, Accepted, Reason, Refusal, RefusedError
from adbandit.gateway.gateway import Gateway
from adbandit.gateway.openapi import openapi
from schemas.limits import MAX_RECORD_BYTES
from schemas.settings import Settings

BODY_SECONDS = 5

_JSON = "application/json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

Endpoint = Callable[[Request], Awaitable[Response]]


def create_app(settings: Settings, gateway: Gateway) -> Starlette:
    door, document = _Door(settings), openapi(settings, bool(settings.gateway_token))

    async def decide(request: Request) -> Response:
        body, began = await _read_body(request), time.monotonic()
        answer = await gateway.decide(body, lambda: _has_gone(request))
        metrics.DECIDE_SECONDS.observe(time.monotonic() - began)
        return Response(answer, media_type=_JSON)

    async def feedback(request: Request) -> Response:
        accepted = Accepted(accepted=await gateway.feedback(await _read_body(request)))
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
        Route("/decide", door.guarding(decide), methods=["POST"]),
        Route("/feedback", door.guarding(feedback), methods=["POST"]),
        Route("/openapi.json", describe),
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        Route("/metrics", measure),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})


class _Door:
    """Turns requests away before their bodies are read, so that those take no memory."""

    def __init__(self, settings: Settings) -> None:
        token = settings.gateway_token
        self._token = token.get_secret_value().encode() if token else None
        self._most, self._in_hand = settings.gateway_max_requests, 0
        metrics.IN_HAND.set_function(lambda: self._in_hand)

    def guarding(self, endpoint: Endpoint) -> Endpoint:
        async def guarded(request: Request) -> Response:
            self._in_hand += 1
            try:
                self._admit(dict(request.scope["headers"]))
                return await endpoint(request)
            except RefusedError as refused:
                return _refuse(refused.reason, refused.detail)
            finally:
                self._in_hand -= 1

        return guarded

    def _admit(self, headers: dict[bytes, bytes]) -> None:
        # A browser names the page's origin on every POST. The gateway serves no pages, so it is
        # always another's, even if that site has pointed a name of its own at this address.
        if b"origin" in headers:
            raise RefusedError("from_a_web_page", "web pages may not post here: use your server")
        if self._token:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
                detail = "send the header Authorization: Bearer, with the gateway's token"
                raise RefusedError("unauthorized", detail)
        if self._in_hand > self._most:
            raise RefusedError("overloaded", f"the gateway has {self._most} requests in hand")


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_RECORD_BYTES:
                    raise RefusedError("too_large", f"the limit is {MAX_RECORD_BYTES} bytes")
    except (TimeoutError, ClientDisconnect):
        raise RefusedError("too_slow", f"the body did not come within {BODY_SECONDS} s") from None
    return bytes(body)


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


async def _no_such_route(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    reason: Reason = "not_found" if error.status_code == STATUSES["not_found"] else "wrong_method"
    response = _refuse(reason, "use POST /decide or POST /feedback, as GET /openapi.json describes")
    response.headers.update(error.headers or {})
    return response
