"""`adbandit serve` in a world, and a caller of it."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection

from tests.support.http import get
from tests.support.ports import free_port
from tests.support.waiting import eventually

# The tests share their cores, so a test that is not about the deadline must never meet it.
PATIENT = {"ADBANDIT_GATEWAY_DEADLINE": "1m"}


class Served:
    def __init__(self, world, *arguments, env=PATIENT, port=None, ready=True):
        self.port = port or free_port()
        self.child = world.start_command("serve", "--port", self.port, *arguments, env=env)
        eventually(lambda: get(self.port, "/readyz" if ready else "/healthz")[0], equals=200)

    def post(self, path, body, **headers):
        """The status and the answer. The body is bytes, or else is written as JSON."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=90)) as connection:
            connection.request("POST", path, data, headers)
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def decide(self, campaign="spring", **fields):
        status, answer = self.post("/decide", {"campaign": campaign, **fields})
        assert status == 200, answer
        return answer

    def begin(self, body, missing=0):
        """A socket on which a request to /decide was sent, but for its last `missing` bytes."""
        data = json.dumps(body).encode()
        head = f"POST /decide HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
        caller = socket.create_connection(("127.0.0.1", self.port), timeout=90)
        caller.sendall(head.encode() + data[: len(data) - missing])
        return caller

    def metric(self, name):
        lines = get(self.port, "/metrics")[1].splitlines()
        [value] = [
            line.split()[-1] for line in lines if line.startswith(f"adbandit_gateway_{name} ")
        ]
        return float(value)
