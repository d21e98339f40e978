"""Who may post to the gateway, and how much."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from adbandit.gateway import metrics
from adbandit.gateway.answers import RefusedError
from schemas.limits import MAX_RECORD_BYTES
from schemas.settings import Settings

BODY_SECONDS = 5
_MAX_BYTES_IN_HAND = 32 * 1024 * 1024

Endpoint = Callable[[Request, bytes], Awaitable[Response]]
"""It gets the request and its body."""


class Door:
    def __init__(self, settings: Settings) -> None:
        token = settings.gateway_token
        self._token = token.get_secret_value().encode() if token else None
        self._most_requests = settings.gateway_max_requests
        self._requests = self._bytes = 0
        metrics.IN_HAND.set_function(lambda: self._requests)

    async def let_in(self, endpoint: Endpoint, request: Request) -> Response:
        """It turns a request away before reading its body, so that this takes no memory."""
        self._check_caller(dict(request.scope["headers"]))
        if self._requests >= self._most_requests:
            raise RefusedError("overloaded", f"the gateway has {self._requests} requests in hand")
        body = bytearray()
        self._requests += 1
        try:
            await self._read_into(body, request)
            return await endpoint(request, bytes(body))
        finally:
            self._requests -= 1
            self._bytes -= len(body)

    def _check_caller(self, headers: dict[bytes, bytes]) -> None:
        # A browser names the page's origin on every POST. The gateway serves no pages, so it is
        # always another's, even if that site has pointed a name of its own at this address.
        if b"origin" in headers:
            raise RefusedError("from_a_web_page", "web pages may not post here: use your server")
        if self._token:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
                detail = "send the header Authorization: Bearer, with the gateway's token"
                raise RefusedError("unauthorized", detail)

    async def _read_into(self, body: bytearray, request: Request) -> None:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._bytes += len(chunk)
                    if len(body) > MAX_RECORD_BYTES:
                        raise RefusedError("too_large", f"the limit is {MAX_RECORD_BYTES} bytes")
                    if self._bytes > _MAX_BYTES_IN_HAND:
                        raise RefusedError("overloaded", "the gateway has too many large bodies")
        except (TimeoutError, ClientDisconnect):
            detail = f"the whole body did not come within {BODY_SECONDS} s"
            raise RefusedError("too_slow", detail) from None
