"""The worker's HTTP port: /metrics, /healthz and /readyz."""

import errno
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from schemas.errors import UserError

_PORTS_TRIED = 64

Probe = Callable[[], str | None]
"""Returns what is wrong, if anything."""


def serve_probes(host: str, first_port: int, probes: Mapping[str, Probe]) -> ThreadingHTTPServer:
    """Listens on the first free port from `first_port`, so that workers can share a host."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            status, kind, body = 404, "text/plain; charset=utf-8", b"not found\n"
            if path == "/metrics":
                status, kind, body = 200, CONTENT_TYPE_LATEST, generate_latest()
            elif path in probes:
                problem = probes[path]()
                status, body = 503 if problem else 200, f"{problem or 'ok'}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Probes come every few seconds, and a healthy worker is quiet."""

    for port in range(first_port, min(first_port + _PORTS_TRIED, 65536)):
        try:
            server = ThreadingHTTPServer((host, port), Handler)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise UserError(f"cannot listen on {host}:{port}: {error}") from None
        else:
            threading.Thread(target=server.serve_forever, args=(5,), daemon=True).start()
            return server
    raise UserError(f"no port is free on {host} in the {_PORTS_TRIED} from {first_port}")
