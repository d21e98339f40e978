"""Gateways, and an ad server that uses them and keeps its own count of what it showed."""

import itertools
import random
import threading
from collections import Counter, deque
from http.client import HTTPException

from tests.faults.traffic import ARMS
from tests.support.gateway import Served
from tests.support.waiting import eventually

CAMPAIGN = "over-http"
_PAUSE_SECONDS = 0.2


class Callers:
    def __init__(self, world, clients, seed):
        self._world, self._rng = world, random.Random(seed)
        world.create(CAMPAIGN, ARMS, window="2h")
        self._clients, self._is_killing = clients, False
        self.gateways = [self._start(client) for client in clients]
        self.shown, self.clicks, self.outcomes = Counter(), Counter(), Counter()
        self._unsent, self._stop, self._error = deque(), threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _start(self, client, port=None):
        # Long enough for most answers on a busy machine, and short enough for faults to pass it.
        env = {"ADBANDIT_KAFKA_CLIENT": client, "ADBANDIT_GATEWAY_DEADLINE": "1s"}
        return Served(self._world, env=env, port=port)

    def restart(self, number, seconds):
        """With no seconds it is killed, and otherwise told to stop."""
        old = self.gateways[number]
        # A gateway that is killed loses each not_shown that Kafka does not have yet. So for that
        # moment the callers send their own.
        self._is_killing = not seconds
        eventually(lambda: old.metric("unsent_records"), equals=0)
        old.child.stop(seconds)
        assert not seconds or old.child.process.returncode == 0
        self.gateways[number] = self._start(self._clients[number], old.port)
        self._is_killing = False

    def _run(self):
        try:
            for number in itertools.count():
                if self._stop.wait(_PAUSE_SECONDS):
                    return
                self._ask({"impression_id": f"h-{number}", "campaign": CAMPAIGN})
                self._report()
        except Exception as error:
            self._error = error

    def _post(self, path, body):
        try:
            return self._rng.choice(self.gateways).post(path, body)
        except (OSError, HTTPException):
            return None, {"reason": "no answer"}

    def _ask(self, impression):
        status, answer = self._post("/decide", impression)
        assert status in (200, 503, None), answer
        self.outcomes[outcome := answer.get("reason", "ad")] += 1
        if outcome in ("no answer", "in_repair") or (outcome == "deadline" and self._is_killing):
            self._unsent.append(impression | {"type": "not_shown"})
        elif answer.get("arm") and not answer["stale"]:
            self.shown[answer["arm"]] += 1
            if self._rng.random() < 0.5:
                self.clicks[answer["arm"]] += 1
                self._unsent.append(impression)

    def _report(self):
        if self._unsent and self._post("/feedback", list(self._unsent))[0] == 200:
            self._unsent.clear()
        return not self._unsent

    def stop(self):
        self._stop.set()
        self._thread.join()

    def errors(self):
        """Redis must count just the ads that callers got, although many requests got none."""
        before = self.outcomes["ad"]
        eventually(lambda: self._error or self.outcomes["ad"] > before + 3)
        self.stop()
        if self._error:
            raise self._error
        eventually(self._report)
        for gateway in self.gateways:
            eventually(lambda gateway=gateway: gateway.metric("unsent_records"), equals=0)
            assert gateway.post("/feedback", [])[0] == 200, "each has recovered"
        self._world.settle(300)
        return [
            f"{CAMPAIGN}: Redis has {kind} {stored}, and the callers {dict(own)}"
            for kind, own in (("shown", self.shown), ("clicks", self.clicks))
            if (stored := self._world.counts(kind, CAMPAIGN)) != own
        ]
