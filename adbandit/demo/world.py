"""A throwaway world for the demo: servers if none are given, a namespace, and a worker."""

import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from adbandit.output import terminal
from adbandit.services.local import LocalKafka, LocalRedis, LocalServer, running
from adbandit.services.process import Child, free_port
from schemas.settings import Settings
from worker.kafka.admin import Admin
from worker.kafka.topics import find_layout
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.presence import redis_now


@contextmanager
def demo_world(
    given: Settings, folder: Path, seed: int | None
) -> Iterator[tuple[Connection, Admin, Child]]:
    # Only the settings that reach the servers are kept, so that the demo meets no real topic.
    values = {name: field.default for name, field in Settings.model_fields.items()}
    values |= {"namespace": f"{given.namespace[:100]}-demo-{uuid.uuid4().hex[:8]}", "partitions": 1}
    values |= {"log_format": "text", "start_from": "earliest", "kafka_client": given.kafka_client}
    local: list[LocalServer] = []
    if "kafka_bootstrap_servers" in given.model_fields_set:
        values |= {k: v for k, v in given if k.startswith(("kafka_", "confluent_"))}
    else:
        local.append(kafka := LocalKafka(folder / "kafka", free_port()))
        values["kafka_bootstrap_servers"] = kafka.address
    if "redis_url" in given.model_fields_set:
        values |= {k: v for k, v in given if k.startswith("redis_")}
    else:
        local.append(redis := LocalRedis(folder / "redis", free_port()))
        values["redis_url"] = redis.url
    # Under the usual prefix, field mappings from the environment would be merged back in.
    settings = Settings(_env_prefix=values["namespace"], **values)

    with ExitStack() as stack:
        if local:
            terminal.note(f"Starting {' and '.join(server.name for server in local)}…")
        stack.enter_context(running(local, keep_data=False))
        connection = stack.enter_context(closing(Connection(settings)))
        admin = stack.enter_context(closing(Admin(settings)))
        # Both servers must answer before there is anything to clean up.
        redis_now(connection)
        admin.topics(settings.topics)
        stack.callback(admin.delete, settings.topics, [settings.group])
        stack.callback(Definitions(connection).remove_namespace)
        find_layout(admin, create=True)
        command = [sys.executable, "-P", "-m", "adbandit", "worker"]
        command += [] if seed is None else ["--seed", str(seed)]
        worker = Child(command, folder / "worker.log", settings.as_environment())
        stack.callback(worker.stop)
        yield connection, admin, worker
