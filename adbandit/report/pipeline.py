"""The health of the pipeline around the campaigns."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from adbandit.report.problems import with_problems
from schemas.errors import UnavailableError, UserError
from worker.control.campaigns import Campaigns
from worker.control.strangers import visible_members
from worker.kafka import group
from worker.kafka.admin import Admin
from worker.kafka.topics import find_layout
from worker.pipeline.dead_letters import DeadLetters
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.draft import read_repairs
from worker.store.health import is_full, why_no_writes
from worker.store.plans import read_troubles
from worker.store.presence import Presence, WaitingWorkers

_RECENT_SECONDS = 86_400
# Each letter has to be read for its reason, and `stats` should answer at once.
_MOST_LETTERS_READ = 2000

KAFKA_UNKNOWN: dict[str, Any] = {
    "lag": None,
    "kafka_error": None,
    "lost_campaigns": [],
    "strangers": [],
    "dead_letters": None,
    "more_dead_letters": False,
    "dead_letters_error": None,
}


def pipeline_report(redis: Connection, admin: Admin, campaigns: Campaigns) -> dict[str, Any]:
    kafka = KAFKA_UNKNOWN | consumer_lag(admin)
    if not kafka["kafka_error"]:
        kafka |= lost_campaigns(redis, campaigns) | strangers(redis, admin)
        kafka |= recent_dead_letters(admin)
    return with_problems(redis_health(redis, Definitions(redis).names()) | kafka)


def redis_health(redis: Connection, names: Sequence[str]) -> dict[str, Any]:
    """What Redis knows of the workers, of itself, and of repairs to these campaigns."""
    waiting = WaitingWorkers(redis).reasons()
    # A worker that has left its group to wait no longer beats, but it is still there.
    beats = Presence(redis).read()
    workers = {*beats.workers, *waiting}
    fences = zip(names, (status.fence for status in read_repairs(redis, names)), strict=True)
    return {
        "workers": len(workers),
        "waiting": waiting,
        "without_learner": sorted(beats.workers_without_learner),
        "not_learning": read_troubles(redis, names),
        "redis_full": is_full(redis),
        # Workers cannot report to a Redis that takes no writes, so that may be why none is seen.
        "redis_error": None if workers else why_no_writes(redis),
        "in_repair": {name: advice for name, advice in fences if advice is not None},
    }


def consumer_lag(admin: Admin) -> dict[str, Any]:
    """The counts are in Redis, so a Kafka that cannot be asked is reported and not raised."""
    try:
        layout = find_layout(admin)
        topics = group.inputs(layout).values()
        committed, ends = admin.committed(*topics), admin.ends(*topics)
    except (UnavailableError, UserError) as error:
        admin.close()
        return {"lag": None, "kafka_error": str(error)}
    return {"lag": group.lag(layout, ends, committed), "kafka_error": None}


def lost_campaigns(redis: Connection, campaigns: Campaigns) -> dict[str, Any]:
    """Those that the campaigns topic has and Redis lacks. None are named if that is not known."""
    try:
        published = campaigns.published()
        absent = sorted(published.keys() - set(Definitions(redis).names()))
        # The topic is read again, since a campaign may have been deleted meanwhile.
        lost = campaigns.lost(absent) if absent else []
    except (UnavailableError, UserError):
        lost = []
    return {"lost_campaigns": [campaign.name for campaign in lost]}


def strangers(redis: Connection, admin: Admin) -> dict[str, Any]:
    """The members of the group that use another Redis. None are named if that is not known."""
    try:
        return {"strangers": visible_members(redis, admin).strangers}
    except UnavailableError:
        return {"strangers": []}


def recent_dead_letters(admin: Admin) -> dict[str, Any]:
    """Those of the last day that have not been sent back, by reason."""
    try:
        letters = DeadLetters(admin)
        cut = letters.keep_newest(int(time.time() - _RECENT_SECONDS) * 1000, _MOST_LETTERS_READ)
        reasons = Counter(letter.reason for letter in letters)
    except (UnavailableError, UserError) as error:
        return {"dead_letters": None, "dead_letters_error": str(error)}
    found = {"dead_letters": dict(reasons.most_common()), "more_dead_letters": cut}
    return found | {"dead_letters_error": None}
