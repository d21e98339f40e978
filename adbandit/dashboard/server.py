"""The dashboard's HTTP server."""

import ipaddress
import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from urllib.parse import parse_qs, urlsplit

from adbandit.dashboard.data import Data
from schemas.errors import UnavailableError, UserError

_STATIC = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/app.js": ("app.js", "text/javascript"),
    "/charts.js": ("charts.js", "text/javascript"),
    "/dom.js": ("dom.js", "text/javascript"),
}


def open_dashboard(data: Data, host: str, port: int, names: list[str]) -> ThreadingHTTPServer:
    """`names` are the host names, besides localhost, under which browsers may ask for it."""
    allowed = {"localhost", host, *(name.lower() for name in names)}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            if not _is_allowed(self.headers.get("Host", ""), allowed):
                self._send(
                    403, "text/plain", b"Start the dashboard with --allow-host for this name."
                )
            elif url.path in _STATIC:
                name, kind = _STATIC[url.path]
                self._send(200, kind, (files("adbandit.dashboard") / "static" / name).read_bytes())
            else:
                status, answer = self._answer(url.path, parse_qs(url.query))
                self._send(status, "application/json", json.dumps(answer).encode())

        def _answer(self, path: str, query: dict[str, list[str]]) -> tuple[int, object]:
            try:
                if path == "/api/overview":
                    return 200, data.overview()
                if path == "/api/campaign":
                    return 200, data.campaign(query.get("name", [""])[0])
            except UnavailableError as error:
                return 503, {"error": str(error)}
            except UserError as error:
                return 400, {"error": str(error)}
            return 404, {"error": "not found"}

        def _send(self, status: int, kind: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", "default-src 'self'; img-src data:")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-store")
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """The page asks every two seconds, which is no news."""

    try:
        return ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {error}; choose another --port") from None


def _is_allowed(host_header: str, names: set[str]) -> bool:
    """Any website can point a name of its own at this address, and then read what is served."""
    try:
        host = urlsplit(f"//{host_header}").hostname or ""
        return host in names or bool(ipaddress.ip_address(host))
    except ValueError:
        return False
