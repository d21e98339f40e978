"""Schema registries: the real Apicurio, and a stand-in that can be made to fail."""

import base64
import io
import json
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import fastavro
from google.protobuf.message_factory import GetMessageClass

from adbandit.services.jars import fetch
from adbandit.services.java import find_java
from adbandit.services.local import LocalServer
from schemas.registry.protoc import compile_schema
from tests.support.http import get

APICURIO_VERSION = "2.3.1.Final"
_API = "/apis/ccompat/v6"


class Apicurio(LocalServer):
    name = "Apicurio"

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}{_API}"

    def _command(self):
        artifact = f"io.apicurio:apicurio-registry-app:{APICURIO_VERSION}:tar.gz:all"
        jars = fetch(
            f"apicurio-{APICURIO_VERSION}", self.name, ["unpack", f"-Dartifact={artifact}"]
        )
        options = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        options += ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self.port}"]
        return [find_java(), *options, "-jar", str(next(jars.glob("*-runner.jar")))]

    def _is_ready(self):
        return get(self.port, f"{_API}/subjects")[0] == 200


def frame(id_):
    return b"\0" + id_.to_bytes(4)


def record_schema(name, **fields):
    fields = [{"name": key, "type": type_} for key, type_ in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


class FakeRegistry:
    """It serves the part of Confluent's API that adbandit reads."""

    def __init__(self, tls=None, login=None):
        self.requests = []
        self.failure = None
        """A status and a body to answer everything with, or "hang"."""
        self.forbidden = set()
        self._schemas, self._subjects = {}, {}
        self._closed = threading.Event()
        self._login = login and "Basic " + base64.b64encode(login.encode()).decode()
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = registry._answer(self.path, self.headers["Authorization"])
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        # A process remembers schemas by the URL, and another test may get the same port.
        self._root = f"/{uuid.uuid4().hex[:8]}"
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}{self._root}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def register(self, text, format_="AVRO", references=(), subject=None, id_=None):
        """Returns the frame. Each reference is the name of a subject."""
        id_ = id_ or len(self._schemas) + 1
        self._schemas[id_] = self._subjects[subject] = {
            "schema": text if isinstance(text, str) else json.dumps(text),
            "schemaType": format_,
            "references": [{"name": name, "subject": name, "version": 1} for name in references],
        }
        return frame(id_)

    def delete(self, value):
        del self._schemas[int.from_bytes(value[1:5])]

    def avro(self, schema, id_=None):
        """Registers it, and returns a function from a record's fields to its value."""
        start, parsed = self.register(schema, id_=id_), fastavro.parse_schema(schema)

        def encode(record=None, /, **fields):
            fastavro.schemaless_writer(payload := io.BytesIO(), parsed, record or fields)
            return start + payload.getvalue()

        return encode

    def protobuf(self, text):
        """The same, for the first message of a `.proto` file."""
        start = self.register(text, "PROTOBUF") + b"\0"
        first, *_ = compile_schema(text, {}).message_types_by_name.values()

        def encode(**fields):
            return start + encode.message(**fields).SerializeToString()

        encode.message = GetMessageClass(first)
        return encode

    def _answer(self, path, authorization):
        self.requests.append(path)
        while self.failure == "hang" and not self._closed.wait(0.02):
            pass
        if isinstance(failure := self.failure, tuple):
            return failure
        if self._login and authorization != self._login:
            return 401, {"error_code": 401, "message": f"Unauthorized: {authorization}"}
        match urlsplit(path).path.removeprefix(self._root).split("/")[1:]:
            case ["schemas", "types"]:
                return 200, ["AVRO", "JSON", "PROTOBUF"]
            case ["schemas", "ids", id_] if int(id_) in self.forbidden:
                return 403, {"error_code": 40301}
            case ["schemas", "ids", id_]:
                found, code = self._schemas.get(int(id_)), 40403
            case ["subjects", subject, "versions", "1"]:
                found, code = self._subjects.get(unquote(subject)), 40401
            case _:
                found, code = None, 404
        return (200, found) if found else (404, {"error_code": code})
