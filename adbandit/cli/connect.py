"""A command's connections to Redis and Kafka."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from worker.kafka.admin import Admin
from worker.store.connection import Connection
from worker.store.migrations import migrate_if_idle, pending_migration


@contextmanager
def connect(settings: Settings, may_migrate: bool = True) -> Iterator[tuple[Connection, Admin]]:
    with closing(Connection(settings)) as redis, closing(Admin(settings)) as admin:
        # If Redis is away, the command itself says so, or waits for it.
        with suppress(UnavailableError):
            if may_migrate:
                migrate_if_idle(redis)
            elif pending := pending_migration(redis):
                raise UserError(f"{pending}. A worker of this version migrates them")
        yield redis, admin
