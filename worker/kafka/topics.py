"""Finding the five topics, and creating those that are missing."""

import logging
from typing import NamedTuple

from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from worker.kafka.admin import Admin, Topic

log = logging.getLogger(__name__)


class Layout(NamedTuple):
    impressions: Topic
    decisions: Topic
    feedback: Topic
    dead_letters: Topic
    campaigns: Topic


def wanted_topic(settings: Settings, name: str) -> tuple[int, dict[str, str]]:
    """The partitions and configuration that a topic is created with."""
    if name == settings.topics.campaigns:
        return 1, {"cleanup.policy": "compact"}
    # The broker stamps each record with its own time, so a sender with a wrong clock cannot make
    # an impression look stale or a click look late.
    configs = {"message.timestamp.type": "LogAppendTime"}
    return 1 if name == settings.topics.dead_letters else settings.partitions, configs


def how_to_create(settings: Settings, name: str) -> str:
    partitions, configs = wanted_topic(settings, name)
    options = "".join(f" --config {key}={value}" for key, value in configs.items())
    return f"kafka-topics.sh --create --topic {name} --partitions {partitions}{options}"


def find_layout(admin: Admin, create: bool = False) -> Layout:
    settings = admin.settings
    found = admin.topics(settings.topics)
    if missing := [name for name in settings.topics if name not in found]:
        advice = "; ".join(how_to_create(settings, name) for name in missing)
        if not create or not settings.create_topics:
            raise UserError(f"Kafka lacks topics. Create them with: {advice}")
        try:
            for name in missing:
                admin.create(name, *wanted_topic(settings, name))
        except UserError as error:
            raise UserError(f"{error}. Create the topics with: {advice}") from None
        log.debug("Created the topics %s", ", ".join(missing))
        found = admin.topics(settings.topics)
        if len(found) < len(settings.topics):
            raise UnavailableError("Kafka is still creating the topics")
    return Layout(*(found[name] for name in settings.topics))
