"""A namespace of its own on real servers, used the way a user would: topics, keys and commands."""

import json
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import cached_property

import confluent_kafka
import redis
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from adbandit.services.process import Child
from schemas.campaign import Terms
from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from schemas.settings.kafka_options import kafka_python_options
from tests.support.forks import ForkedChild, can_fork, run_forked
from tests.support.waiting import eventually
from worker.control.campaigns import Campaigns
from worker.kafka import group
from worker.kafka.admin import Admin
from worker.kafka.topics import find_layout
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.states import read_states

ADBANDIT = [sys.executable, "-P", "-m", "adbandit"]


def run_command(*arguments, env=None, status=0, stdin=""):
    if can_fork(env):
        done = run_forked(arguments, env, stdin)
    else:
        command = [*ADBANDIT, *map(str, arguments)]
        done = subprocess.run(command, env=env, input=stdin, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


class World:
    def __init__(self, folder, forks=False, **settings):
        """With `forks`, workers start at once, but share memory and so cannot be measured."""
        self.forks = forks
        defaults = {"namespace": f"test-{uuid.uuid4().hex[:8]}", "partitions": 3}
        self.settings = Settings(**defaults | settings)
        self.topics = self.settings.topics
        self.env = self.settings.as_environment()
        self.store, self.kafka = Connection(self.settings), Admin(self.settings)
        self.definitions = Definitions(self.store)
        self.folder = folder
        self.children = []

    def close(self):
        for child in self.children:
            child.stop(0)
        for name in ("producer", "admin"):
            if client := vars(self).get(name):
                with suppress(Exception):
                    client.close(*[1] * (name == "producer"))
        # A test may have ended its own servers.
        with suppress(UnavailableError, UserError):
            if "_client" in vars(self.kafka):
                self.kafka.delete(self.topics, [])
        self.disconnect()
        for child in self.children:
            log = child.log.read_text()
            print(f"--- {child.log.name}\n{log[-3000:]}")
            assert "Traceback" not in log

    def disconnect(self):
        self.store.close()
        self.kafka.close()

    def layout(self):
        return find_layout(self.kafka, create=True)

    def campaigns(self):
        self.layout()
        return Campaigns(self.store, self.kafka)

    def kafka_client(self, kind, **options):
        return kind(**kafka_python_options(self.settings, kind.DEFAULT_CONFIG) | options)

    @cached_property
    def producer(self):
        return self.kafka_client(KafkaProducer, max_request_size=5_000_000)

    @cached_property
    def admin(self):
        return self.kafka_client(KafkaAdminClient)

    @cached_property
    def redis(self):
        return redis.Redis.from_url(
            self.settings.redis_url.get_secret_value(), decode_responses=True
        )

    def run(self, *arguments, env=None, **options):
        return run_command(*arguments, env=self.env | (env or {}), **options)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def start(self, *command, env=None):
        """Any program, as a new process."""
        return self._start(Child, command, env)

    def start_command(self, *arguments, env=None):
        if self.forks and can_fork(self.env | (env or {})):
            return self._start(ForkedChild, arguments, env)
        return self.start(*ADBANDIT, *arguments, env=env)

    def start_worker(self, *arguments, env=None):
        return self.start_command("worker", *arguments, env=env)

    def _start(self, kind, command, env):
        log = self.folder / f"{self.settings.namespace}-{len(self.children)}.log"
        self.children.append(kind(list(map(str, command)), log, self.env | (env or {})))
        return self.children[-1]

    def create(self, name="spring", arms=("A", "B"), **terms):
        return self.campaigns().create(name, Terms(arms=list(arms), **terms))

    def send(self, topic, *events, **options):
        values = [json.dumps(e).encode() if isinstance(e, dict) else e for e in events]
        for future in [self.producer.send(topic, value, **options) for value in values]:
            future.get(60)

    def impress(self, *ids, campaign="spring", **fields):
        events = ({"impression_id": i, "campaign": campaign, **fields} for i in ids)
        self.send(self.topics.impressions, *events)

    def flood(self, ids, campaign="spring"):
        """Like `impress`, through the client that sends many thousands at a tenth of the cost."""
        errors = []
        producer = confluent_kafka.Producer(
            {
                "bootstrap.servers": self.settings.kafka_bootstrap_servers,
                "enable.idempotence": True,
                "queue.buffering.max.messages": 0,
                "on_delivery": lambda error, _: error and errors.append(error),
            }
        )
        for number, id_ in enumerate(ids):
            event = json.dumps({"impression_id": id_, "campaign": campaign})
            partition = number % self.settings.partitions
            producer.produce(self.topics.impressions, event, partition=partition)
        assert (producer.flush(60), errors) == (0, [])

    def click(self, *ids, campaign="spring", **fields):
        events = ({"impression_id": i, "campaign": campaign, **fields} for i in ids)
        self.send(self.topics.feedback, *events)

    def click_at_rates(self, decisions, rates, rng):
        """The clicks say when they happened, so that a slow machine does not make them slow."""
        clicks = (
            {key: each[key] for key in ("impression_id", "campaign")}
            | {"timestamp": each["decided_at"]}
            for each in decisions
            if rng.random() < rates[each["arm"]]
        )
        self.send(self.topics.feedback, *clicks)

    def decide(self, *ids, **fields):
        """Send impressions, and return the latest decision for each."""
        self.impress(*ids, **fields)
        self.settle()
        latest = {
            decision["impression_id"]: decision for decision in self.read(self.topics.decisions)
        }
        return [latest[str(i)] for i in ids]

    def settle(self, seconds=90):
        """Wait until the workers have committed all that was sent."""

        def lag():
            with suppress(UnavailableError):
                admin, layout = self.kafka, self.layout()
                inputs = layout.impressions, layout.feedback
                return sum(
                    group.lag(layout, admin.ends(*inputs), admin.committed(*inputs)).values()
                )
            self.kafka.close()
            return None

        eventually(lag, seconds, equals=0)

    def records(self, topic):
        """All that is committed on a topic, in the order of its timestamps."""
        consumer = self.kafka_client(
            KafkaConsumer,
            isolation_level="read_committed",
            fetch_max_wait_ms=20,
            max_poll_records=10_000,
        )
        partitions = [
            TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)
        ]
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        ends, records = consumer.end_offsets(partitions), []
        while any(consumer.position(each) < ends[each] for each in partitions):
            records += [record for some in consumer.poll(100).values() for record in some]
        consumer.close()
        return sorted(records, key=lambda record: (record.timestamp, record.offset))

    def read(self, topic):
        return [json.loads(record.value) for record in self.records(topic)]

    def counts(self, kind, campaign="spring"):
        key = f"{self.settings.namespace}:{{{campaign}}}:{kind}"
        flat = self.store.command("HGETALL", key)
        return {
            arm.decode(): int(n) for arm, n in zip(flat[::2], flat[1::2], strict=True) if int(n)
        }

    def total(self, kind, campaign="spring"):
        return sum(self.counts(kind, campaign).values())

    def state(self, campaign="spring"):
        return read_states(self.store, [self.definitions.get(campaign)])[0]

    def outcomes(self, campaign="spring"):
        return dict(+self.state(campaign).tally.outcomes)

    def redis_keys(self):
        return sorted(self.redis.scan_iter(f"{self.settings.namespace}*"))

    def expire(self, topic):
        """Delete every record, as retention would."""
        partitions = self.kafka.topics([topic])[topic].all_partitions
        self.admin.delete_records(dict.fromkeys(partitions, -1))


def said(child, words, seconds=60):
    eventually(lambda: words in child.log.read_text(), seconds)
