"""An ad server that asks adbandit which ad to show, and shows a house ad if it takes too long.

    python examples/ad_server.py --port 8001 --partition 0
    python examples/ad_server.py --port 8002 --partition 1

GET /ad?campaign=spring answers {"impression_id", "ad"}, and
POST /click?campaign=spring&impression_id=… reports a click, to any replica.
POST /order?campaign=spring&impression_id=…&event_id=…&value=59.90 reports a conversion.

Each replica names its own partition of the decisions topic, so it reads only its own answers.
"""

import argparse
import json
import os
import threading
import uuid
from concurrent.futures import Future
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError

SERVERS = os.environ.get("ADBANDIT_KAFKA_BOOTSTRAP_SERVERS", "127.0.0.1:9092").split(",")
NAMESPACE = os.environ.get("ADBANDIT_NAMESPACE", "adbandit")
HOUSE_AD = "house"


class Bandit:
    def __init__(self, partition: int, deadline_seconds: float) -> None:
        self._partition = partition
        self._deadline = deadline_seconds
        self._waiting: dict[str, Future[dict[str, Any]]] = {}
        self._producer = KafkaProducer(bootstrap_servers=SERVERS)
        # Fetching a topic's metadata on the first send would eat that request's deadline.
        for topic in ("impressions", "feedback"):
            self._producer.partitions_for(f"{NAMESPACE}.{topic}")

        own = TopicPartition(f"{NAMESPACE}.decisions", partition)
        consumer = KafkaConsumer(bootstrap_servers=SERVERS)
        consumer.assign([own])
        consumer.seek(own, consumer.end_offsets([own])[own])
        threading.Thread(target=self._listen, args=[consumer], daemon=True).start()

    def choose(self, campaign: str) -> dict[str, str]:
        impression_id = str(uuid.uuid4())
        event = {"impression_id": impression_id, "campaign": campaign}
        answer = self._waiting[impression_id] = Future()
        ad = None
        try:
            self._send("impressions", event | {"reply_partition": self._partition})
            ad = answer.result(self._deadline)["arm"]
        except (TimeoutError, KafkaError):
            # The worker will still decide, and count a show that nobody saw, unless it is told.
            with suppress(KafkaError):
                self._send("feedback", event | {"type": "not_shown"})
        finally:
            self._waiting.pop(impression_id, None)
        return {"impression_id": impression_id, "ad": ad or HOUSE_AD}

    def click(self, campaign: str, impression_id: str) -> None:
        self._send("feedback", {"impression_id": impression_id, "campaign": campaign}).get(10)

    def order(self, campaign: str, impression_id: str, event_id: str, value: str) -> None:
        event = {"impression_id": impression_id, "campaign": campaign, "type": "conversion"}
        # With the order's own id, sending it again after a timeout cannot count it twice.
        self._send("feedback", event | {"event_id": event_id, "value": value}).get(10)

    def _send(self, topic: str, event: dict[str, Any]) -> Any:
        return self._producer.send(f"{NAMESPACE}.{topic}", json.dumps(event).encode())

    def _listen(self, consumer: Any) -> None:
        for message in consumer:
            decision = json.loads(message.value)
            # A decision can come twice, or after its deadline. Then nobody waits for it.
            if answer := self._waiting.pop(decision["impression_id"], None):
                answer.set_result(decision)


def serve(bandit: Bandit, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if query := self._query("/ad", "campaign"):
                self._reply(bandit.choose(*query))

        def do_POST(self) -> None:
            if urlsplit(self.path).path == "/order":
                if query := self._query("/order", "campaign", "impression_id", "event_id", "value"):
                    bandit.order(*query)
                    self._reply({"ok": True})
            elif query := self._query("/click", "campaign", "impression_id"):
                bandit.click(*query)
                self._reply({"ok": True})

        def _query(self, path: str, *names: str) -> list[str]:
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            if url.path == path and all(name in query for name in names):
                return [query[name] for name in names]
            self.send_error(400, f"expected {path} with {' and '.join(names)}")
            return []

        def _reply(self, answer: dict[str, Any]) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="An example ad server.")
    parser.add_argument("--port", type=int, default=8001)
    parser.add_argument("--partition", type=int, default=0, help="one per replica")
    parser.add_argument("--deadline-ms", type=int, default=100)
    options = parser.parse_args()
    serve(Bandit(options.partition, options.deadline_ms / 1000), options.port)
