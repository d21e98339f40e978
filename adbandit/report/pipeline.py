"""The health of the pipeline around the campaigns."""

import time
from collections import Counter

from schemas.errors import UnavailableError, UserError
from worker.dead_letters import DeadLetters
from worker.kafka import group
from worker.servers import Servers

_RECENT_SECONDS = 86_400
# Each letter has to be read for its reason, and `stats` should answer at once.
_MOST_LETTERS_READ = 2000


def live_workers(servers: Servers) -> int:
    beats = servers.presence.read()
    return sum(beats.is_alive(id_) for id_ in beats.by_id if id_.startswith("adbandit-"))


def consumer_lag(servers: Servers) -> dict[str, object]:
    """The counts are in Redis, so a Kafka that cannot be asked is reported and not raised."""
    try:
        layout = servers.layout()
        topics = group.inputs(layout).values()
        committed, ends = servers.admin.committed(*topics), servers.admin.ends(*topics)
    except (UnavailableError, UserError) as error:
        servers.close_kafka()
        return {"lag": None, "kafka_error": str(error)}
    return {"lag": group.lag(layout, ends, committed), "kafka_error": None}


def recent_dead_letters(servers: Servers) -> dict[str, object]:
    """Those of the last day that have not been sent back, by reason."""
    try:
        letters = DeadLetters(servers)
        cut = letters.keep_newest(int(time.time() - _RECENT_SECONDS) * 1000, _MOST_LETTERS_READ)
        reasons = Counter(letter.reason for letter in letters)
    except (UnavailableError, UserError) as error:
        return {"dead_letters_error": str(error)}
    return {"dead_letters": dict(reasons.most_common()), "more_dead_letters": cut}


def pipeline_report(servers: Servers) -> dict[str, object]:
    report = {"workers": live_workers(servers)} | consumer_lag(servers)
    report |= {"dead_letters": None, "more_dead_letters": False, "dead_letters_error": None}
    return report if report["kafka_error"] else report | recent_dead_letters(servers)
