"""Redis's clock as the scripts see it, which a test can move forward."""

from hashlib import sha1

from worker.store import connection, scripts

_REAL = "return time[1] * 1000"
_SHIFTED = "return (redis.call('GET', 'clock-shift') or 0) + time[1] * 1000"


class Clock:
    def __init__(self, redis, monkeypatch):
        self._redis = redis
        load = connection.script

        def shifted(name):
            source = load(name).source.replace(_REAL, _SHIFTED)
            return scripts.Script(sha1(source.encode()).hexdigest(), source)

        monkeypatch.setattr(connection, "script", shifted)

    def advance(self, ms):
        self._redis.command("INCRBY", "clock-shift", max(ms, 0))
