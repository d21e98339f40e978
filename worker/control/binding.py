"""One namespace in Redis belongs to one set of topics and one consumer group.

Decisions are forgotten as the group reads on. A second group would forget the first one's by its
own progress, and their clicks would be lost.
"""

from schemas.errors import UserError
from worker.control.strangers import require_own_workers, require_same_owner
from worker.kafka.admin import Admin
from worker.kafka.campaigns_topic import CampaignsTopic
from worker.store.binding import Binding, read_binding, store_binding
from worker.store.connection import Connection
from worker.store.presence import Presence

_GROUP = "consumer group"


def binding_of(admin: Admin) -> Binding:
    settings = admin.settings
    topics = settings.topics._asdict()
    named = {f"{role.replace('_', '-')} topic": name for role, name in topics.items()}
    return named | {_GROUP: settings.group, "Kafka cluster": admin.cluster_id()}


def bind(redis: Connection, own: Binding) -> None:
    """For a worker. The first one binds the namespace, and a stranger is refused."""
    _require_same(redis, store_binding(redis, own, replace=False), own)


def require_own_namespace(
    redis: Connection, admin: Admin, uses_group: bool = True, topic: CampaignsTopic | None = None
) -> None:
    """For a command: this Redis has no other topics, and these topics have no other Redis."""
    require_same_binding(redis, admin, uses_group)
    owner = (topic or CampaignsTopic(admin)).owner()
    require_same_owner(redis, owner)
    require_own_workers(redis, admin, owner)


def workers_group(redis: Connection, admin: Admin) -> str:
    """A command that only changes campaigns need not be given the workers' group."""
    return read_binding(redis).get(_GROUP, admin.settings.group)


def require_same_binding(redis: Connection, admin: Admin, uses_group: bool = True) -> None:
    if bound := read_binding(redis):
        if not uses_group:
            del bound[_GROUP]
        _require_same(redis, bound, binding_of(admin))


def rebind(redis: Connection, admin: Admin) -> Binding:
    """Move the namespace to these settings. Returns what has changed, with its former value."""
    bound, own = read_binding(redis), binding_of(admin)
    changed = _differences(bound, own)
    if changed and (workers := Presence(redis).read().workers):
        raise UserError(
            f"{len(workers)} workers still use the namespace {redis.namespace!r}. Let them read "
            "all feedback, stop them, and try again"
        )
    require_own_workers(redis, admin, CampaignsTopic(admin).owner())
    store_binding(redis, own, replace=True)
    return changed


def _differences(bound: Binding, own: Binding) -> Binding:
    return {what: name for what, name in bound.items() if own[what] != name}


def _require_same(redis: Connection, bound: Binding, own: Binding) -> None:
    for what, name in _differences(bound, own).items():
        raise UserError(
            f"the namespace {redis.namespace!r} in this Redis belongs to the {what} {name!r}, not "
            f"{own[what]!r}. Give a second deployment its own ADBANDIT_NAMESPACE. To move this "
            "one, stop its workers and run `adbandit bind` with the new settings"
        )
