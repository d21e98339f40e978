"""Which topics and consumer group a namespace's counts come from, and the id of its Redis."""

import json
import uuid

from worker.store.connection import Connection
from worker.store.keys import binding_key

Binding = dict[str, str]
"""What is bound, in words, and its name or id."""


def read_binding(redis: Connection) -> Binding:
    """Empty until a worker has run."""
    return dict(json.loads(redis.command("HGET", binding_key(redis.namespace), "json") or "{}"))


def store_binding(redis: Connection, binding: Binding, replace: bool) -> Binding:
    """Returns the binding that holds afterwards."""
    return dict(json.loads(_store(redis, "json", json.dumps(binding), replace)))


def read_redis_id(redis: Connection) -> str:
    """Empty until the namespace has published a campaign, or has met a stranger."""
    return str((redis.command("HGET", binding_key(redis.namespace), "id") or b"").decode())


def ensure_redis_id(redis: Connection, suggested: str = "") -> str:
    """One that the namespace has already stays."""
    return _store(redis, "id", suggested or uuid.uuid4().hex, replace=False)


def _store(redis: Connection, field: str, value: str, replace: bool) -> str:
    reply = redis.call("bind", [binding_key(redis.namespace)], field, value, int(replace))
    return str(reply.decode())
