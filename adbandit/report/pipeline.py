"""The health of the pipeline around the campaigns."""

import time
from collections import Counter

from schemas.errors import UnavailableError, UserError
from worker.kafka import group
from worker.kafka.admin import Admin
from worker.kafka.topics import find_layout
from worker.pipeline.dead_letters import DeadLetters
from worker.store.connection import Connection
from worker.store.presence import Presence

_RECENT_SECONDS = 86_400
# Each letter has to be read for its reason, and `stats` should answer at once.
_MOST_LETTERS_READ = 2000


def live_workers(redis: Connection) -> int:
    return len(Presence(redis).read().workers)


def consumer_lag(admin: Admin) -> dict[str, object]:
    """The counts are in Redis, so a Kafka that cannot be asked is reported and not raised."""
    try:
        layout = find_layout(admin)
        topics = group.inputs(layout).values()
        committed, ends = admin.committed(*topics), admin.ends(*topics)
    except (UnavailableError, UserError) as error:
        admin.close()
        return {"lag": None, "kafka_error": str(error)}
    return {"lag": group.lag(layout, ends, committed), "kafka_error": None}


def recent_dead_letters(admin: Admin) -> dict[str, object]:
    """Those of the last day that have not been sent back, by reason."""
    try:
        letters = DeadLetters(admin)
        cut = letters.keep_newest(int(time.time() - _RECENT_SECONDS) * 1000, _MOST_LETTERS_READ)
        reasons = Counter(letter.reason for letter in letters)
    except (UnavailableError, UserError) as error:
        return {"dead_letters_error": str(error)}
    return {"dead_letters": dict(reasons.most_common()), "more_dead_letters": cut}


def pipeline_report(redis: Connection, admin: Admin) -> dict[str, object]:
    report = {"workers": live_workers(redis)} | consumer_lag(admin)
    report |= {"dead_letters": None, "more_dead_letters": False, "dead_letters_error": None}
    return report if report["kafka_error"] else report | recent_dead_letters(admin)
