from contextlib import closing

import pytest

from schemas.registry.parser import TopicParser
from schemas.settings import Settings
from tests.support.registries import FakeRegistry

ARRIVAL = 1_772_366_400_000


class Reader:
    """Reads single records as a worker with these settings would."""

    def __init__(self, **settings):
        self.topics = (settings := Settings(**settings)).topics
        self.parser = TopicParser(settings)

    def impression(self, value):
        self.parser.learn(self.topics.impressions, [value])
        return {name: v for name, v in self.parser.impression(value).items() if v is not None}

    def feedback(self, value, appended=ARRIVAL):
        self.parser.learn(self.topics.feedback, [value])
        return self.parser.feedback(value, appended)


@pytest.fixture
def registry():
    with closing(FakeRegistry()) as registry:
        yield registry


@pytest.fixture
def reader(registry):
    return lambda **settings: Reader(**{"schema_registry_url": registry.url} | settings)
