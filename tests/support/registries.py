"""Schema registries: the real Apicurio 2, and stand-ins that answer as others' sources do."""

import base64
import io
import json
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fastavro
from google.protobuf.descriptor_pb2 import FileDescriptorProto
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
    """It serves the part of Confluent's API that adbandit reads, and can be made to fail."""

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

    def register(self, text, format_="AVRO", references=(), subject="", id_=None, **more):
        """Returns the frame. Each reference is a subject. One may begin with `:.context:`."""
        id_ = id_ or len(self._schemas) + 1
        self._schemas[_context(subject), id_] = self._subjects[subject] = {
            "schema": text if isinstance(text, str) else json.dumps(text),
            "schemaType": format_,
            "subject": subject,
            "references": [{"name": name, "subject": name, "version": 1} for name in references],
        } | more
        return frame(id_)

    def delete(self, value):
        del self._schemas["", int.from_bytes(value[1:5])]

    def avro(self, schema, **options):
        """Registers it, and returns a function from a record's fields to its value."""
        start, parsed = self.register(schema, **options), fastavro.parse_schema(schema)

        def encode(record=None, /, **fields):
            fastavro.schemaless_writer(payload := io.BytesIO(), parsed, record or fields)
            return start + payload.getvalue()

        return encode

    def protobuf(self, text, **options):
        """The same, for the first message of a `.proto` file."""
        start = self.register(text, "PROTOBUF", **options) + b"\0"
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
        url, context = urlsplit(path), ""
        steps = list(map(unquote, url.path.removeprefix(self._root).split("/")[1:]))
        if steps[0] == "contexts":
            context, steps = f":{steps[1]}:", steps[2:]
        query = dict(parse_qsl(url.query))
        status, body = self._route(steps, context, query.get("subject", ""))
        if status == 200 and query.get("format") == "serialized":
            return self._serialized(body)
        return status, body

    def _route(self, steps, context, subject):
        match steps:
            case ["schemas", "types"]:
                return 200, ["AVRO", "JSON", "PROTOBUF"]
            case ["schemas", "ids", id_] if int(id_) in self.forbidden:
                return 403, {"error_code": 40301}
            case ["schemas", "ids", id_]:
                found, code = self._by_id(int(id_), context, subject), 40403
            case ["subjects", name, "versions", "1" | "latest"]:
                found, code = self._subjects.get(name if _context(name) else context + name), 40401
            case _:
                found, code = None, 404
        return (200, found) if found else (404, {"error_code": code})

    def _by_id(self, id_, context, subject):
        """Without a context, a subject is looked for in them all, and then the id by itself."""
        for (its_context, its_id), schema in sorted(self._schemas.items()):
            is_meant = context in ("", its_context) and schema["subject"] == its_context + subject
            if subject and its_id == id_ and is_meant:
                return schema
        return None if context and subject else self._schemas.get((context, id_))

    def _serialized(self, registered):
        return 200, registered


class FakeApicurio3(FakeRegistry):
    """From 3.1.1 on, it acts on `format`."""

    def _serialized(self, registered):
        if registered["schemaType"] == "AVRO":
            return 400, {
                "error_code": 400,
                "message": "Invalid format 'serialized' for AVRO schema",
            }
        raw = compiled(registered["schema"]).decode(errors="replace")
        return 200, registered | {"schema": raw}


class FakeRedpanda(FakeRegistry):
    """With its ACLs on, it answers a missing id and a forbidden one alike."""

    def __init__(self):
        super().__init__()
        self.readable = set()
        """The subjects that the user may read."""
        self.may_describe = False

    def _route(self, steps, context, subject):
        match steps:
            case ["schemas", "ids", id_]:
                found = self._by_id(int(id_), context, subject)
                is_allowed = found and found["subject"] in self.readable
            case ["schemas", "ids", id_, "versions"] if self.may_describe:
                found = self._by_id(int(id_), context, subject)
                return (200, [{"version": 1}]) if found else (404, {"error_code": 40403})
            case ["subjects", name, *_]:
                is_allowed = name in self.readable
            case _:
                is_allowed = steps == ["schemas", "types"]
        if not is_allowed:
            return 403, {"error_code": 403, "message": "Forbidden (missing required ACLs)"}
        return super()._route(steps, context, subject)


def compiled(text):
    compile_schema(text, {}).CopyToProto(file := FileDescriptorProto())
    return file.SerializeToString()


def _context(subject):
    return subject[: subject.rfind(":") + 1]
