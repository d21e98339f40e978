"""Which topics and consumer group a namespace's counts come from."""

import json

from worker.store.connection import Connection
from worker.store.keys import binding_key

Binding = dict[str, str]
"""What is bound, in words, and its name or id."""


def read_binding(redis: Connection) -> Binding:
    """Empty until a worker has run."""
    return dict(json.loads(redis.command("HGET", binding_key(redis.namespace), "json") or "{}"))


def store_binding(redis: Connection, binding: Binding, replace: bool) -> Binding:
    """Returns the binding that holds afterwards."""
    reply = redis.call("bind", [binding_key(redis.namespace)], json.dumps(binding), int(replace))
    return dict(json.loads(reply))
