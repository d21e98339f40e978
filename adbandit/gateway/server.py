"""Running the gateway until it is told to stop."""

import asyncio
import ipaddress
import logging
import math
import signal
import socket

from adbandit.gateway import web
from adbandit.gateway.app import create_app
from adbandit.gateway.door import BODY_SECONDS
from adbandit.gateway.gateway import KAFKA_PATIENCE_SECONDS, Gateway
from schemas.errors import UserError
from schemas.settings import Settings

# uvloop is faster, but does not run on Windows.
try:
    from uvloop import run
except ImportError:
    from asyncio import run  # type: ignore[assignment]

log = logging.getLogger("worker.gateway")

_WATCH_SECONDS = 0.1


def serve(settings: Settings, host: str, port: int) -> None:
    with web.listen(host, port) as listener:
        is_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        if not is_loopback and not settings.gateway_token:
            raise UserError(
                f"other machines can reach {host}, so callers need a token: set "
                "ADBANDIT_GATEWAY_TOKEN, or put a file of that name in ADBANDIT_SECRETS_DIR"
            )
        run(_serve(settings, listener))


async def _serve(settings: Settings, listener: socket.socket) -> None:
    gateway = Gateway(settings)
    longest_request = BODY_SECONDS + 2 * KAFKA_PATIENCE_SECONDS + gateway.deadline_seconds
    server = web.server_for(create_app(settings, gateway), math.ceil(longest_request))
    # The server raises a signal again once it has stopped, which would lose the last records.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    try:
        await gateway.open()
        if not gateway.threads.failure:
            log.info("Listening at %s", web.url_of(listener))
            serving = asyncio.create_task(server.serve([listener]))
            while not serving.done():
                await asyncio.wait([serving], timeout=_WATCH_SECONDS)
                server.should_exit |= bool(gateway.threads.failure)
            serving.result()
    finally:
        await gateway.close()
    if gateway.threads.failure:
        raise gateway.threads.failure
    log.info("Stopped")
