"""HTTP load on bare sockets. A full client would take more of the cores than the server does."""

import asyncio
import json
import random
import re
import time
from collections import Counter

import numpy as np
import uvloop

from benchmarks.load import CLICK_SHARE

_LENGTH = re.compile(rb"content-length: (\d+)")
# As often as `time_decisions` sends.
_TICK_SECONDS = 0.002


class _Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self._received = transport, b""

    def post(self, path, body, then):
        self._then = then
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        self.transport.write((head + body).encode())

    def data_received(self, data):
        self._received += data
        head, gap, body = self._received.partition(b"\r\n\r\n")
        if gap and len(body) >= int(_LENGTH.search(head)[1]):
            self._received = b""
            self._then(body)


class _Callers:
    def __init__(self, shape):
        self.idle, self.outcomes, self.latencies = [], Counter(), []
        self._shape = shape

    async def connect(self, port, count):
        connect = asyncio.get_running_loop().create_connection
        self.idle = [(await connect(_Connection, "127.0.0.1", port))[1] for _ in range(count)]
        self._all = list(self.idle)

    def close(self):
        for connection in self._all:
            connection.transport.close()

    def ask(self, connection, then):
        """For an ad, which may be clicked. `then` gets the connection once that is over."""
        began = time.monotonic()

        def answered(body):
            self.latencies.append(time.monotonic() - began)
            has_ad = b'"arm":"' in body
            self.outcomes["ad" if has_ad else json.loads(body)["reason"]] += 1
            if has_ad and random.random() < CLICK_SHARE:
                decision = json.loads(body)
                click = {key: decision[key] for key in ("impression_id", "campaign")}
                connection.post("/feedback", json.dumps(click), lambda _: then(connection))
            else:
                then(connection)

        connection.post("/decide", self._shape.impression()[1], answered)


def time_requests(port, shape, rate, seconds):
    """Each request's latency in milliseconds, and the outcomes. Slow answers hold up no request."""

    async def run():
        callers, sent = _Callers(shape), 0
        await callers.connect(port, rate // 2)
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            while sent < elapsed * rate and callers.idle:
                callers.ask(callers.idle.pop(), callers.idle.append)
                sent += 1
            await asyncio.sleep(_TICK_SECONDS)
        while len(callers.latencies) < sent:
            await asyncio.sleep(_TICK_SECONDS)
        callers.close()
        return 1000 * np.array(callers.latencies), callers.outcomes

    return uvloop.run(run())


def saturate(port, shape, connections, seconds):
    """Ads per second, when each connection asks again as soon as it has its answer."""

    async def run():
        callers = _Callers(shape)
        await callers.connect(port, connections)

        def again(connection):
            callers.ask(connection, again)

        for connection in callers.idle:
            again(connection)
        await asyncio.sleep(1)
        before, began = callers.outcomes["ad"], time.monotonic()
        await asyncio.sleep(seconds)
        callers.close()
        return (callers.outcomes["ad"] - before) / (time.monotonic() - began)

    return uvloop.run(run())
