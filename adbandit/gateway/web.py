"""Serving an ASGI application, for the gateway and the dashboard."""

import ipaddress
import socket
from collections.abc import Collection
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp

from schemas.errors import UserError

# Longer than load balancers keep an idle connection, so that they never send on a closing one.
_KEEP_ALIVE_SECONDS = 75
_BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        raise UserError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: ASGIApp, seconds_to_finish: int) -> uvicorn.Server:
    """Start it with `run([listener])`. After SIGTERM it finishes the requests in hand."""
    return uvicorn.Server(
        uvicorn.Config(
            app,
            # httptools is faster, but drops the body of a request that offers to upgrade to HTTP/2,
            # as Java's client does. It also takes headers of any size.
            http="h11",
            log_config=None,
            # Its warnings are about single requests, and a caller could flood the log with them.
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=seconds_to_finish,
        )
    )


def is_own_host(host_header: str, names: Collection[str] = ()) -> bool:
    """Whether a request was made to an IP address, to localhost or to one of these names.

    Any website can point a name of its own at this address, and its pages are then treated as
    ours by the browser. Only the name in the request gives that away.
    """
    try:
        host = urlsplit(f"//{host_header}").hostname or ""
        return host == "localhost" or host in names or bool(ipaddress.ip_address(host))
    except ValueError:
        return False
