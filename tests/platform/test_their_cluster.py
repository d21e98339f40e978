import json
import time
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, errors

from schemas.errors import UserError
from tests.support.ports import free_port
from tests.support.waiting import eventually
from worker.kafka import open_publisher

PATHS = {"impression_id": "request.id", "campaign": "line_item"}


@pytest.fixture
def theirs(make_world, tmp_path):
    """Existing topics with senders' timestamps, their own event shapes, and no creating."""
    prefix = f"ads-{time.time_ns()}"
    world = make_world(
        impressions_topic=f"{prefix}.requests",
        feedback_topic=f"{prefix}.events",
        group_id=f"{prefix}.group",
        create_topics=False,
        impression_fields=PATHS,
        feedback_fields=PATHS | {"type": "event"},
        click_types="CLICK",
        unknown_campaigns="ignore",
    )
    topics = {name: {"num_partitions": 1} for name in world.topics}
    topics[world.topics.campaigns]["configs"] = {"cleanup.policy": "compact"}
    world.admin.create_topics(topics, wait_for_metadata=True)
    return world


def event(id_, line_item=42, **more):
    return {"request": {"id": id_}, "line_item": line_item, **more}


def test_their_events_in_a_pilot_with_old_history_left_alone(theirs):
    theirs.create("42")
    yesterday = int(time.time() - 86_400) * 1000
    theirs.send(theirs.topics.impressions, event("old"), timestamp_ms=yesterday)
    theirs.send(theirs.topics.impressions, event(1), event(2, line_item=43))
    theirs.start_worker()
    theirs.settle()
    theirs.send(
        theirs.topics.feedback, *(event(1, event=kind) for kind in ("VIEW", "CLICK", "SALE"))
    )
    theirs.settle()
    assert [decision["impression_id"] for decision in theirs.read(theirs.topics.decisions)] == ["1"]
    assert theirs.outcomes("42") == {"credited": 1, "skipped": 2}
    assert theirs.read(theirs.topics.dead_letters) == []
    assert theirs.settings.group_id in str(theirs.admin.list_groups())
    theirs.run("audit", "42")


def test_the_worker_says_when_a_senders_clock_is_wrong(theirs):
    theirs.create("42")
    worker = theirs.start_worker()

    def noticed():
        theirs.send(theirs.topics.impressions, event(1), timestamp_ms=int(time.time() - 120) * 1000)
        time.sleep(0.5)
        return "The clocks disagree" in worker.log.read_text()

    eventually(noticed)


def test_check_shows_how_records_would_be_read_and_writes_nothing(theirs):
    theirs.send(theirs.topics.impressions, event("r-1"))
    theirs.send(theirs.topics.feedback, event("r-1", event="CLICK"), event("r-1", event="VIEW"))
    output = theirs.run("check").stdout
    for words in (
        "impression_id='r-1', campaign='42'",
        "read as click",
        "read as skipped",
        "LogAppendTime",
    ):
        assert words in output
    unmapped = theirs.json("check", env={"ADBANDIT_IMPRESSION_FIELDS": "{}"}, status=1)
    [problem] = [f["detail"] for f in unmapped["findings"] if f["status"] == "problem"]
    assert "impression_id" in problem and "ADBANDIT_IMPRESSION_FIELDS" in problem
    paths = json.dumps(PATHS | {"type": "event", "timestamp": "meta.ts"})
    output = theirs.run("check", env={"ADBANDIT_FEEDBACK_FIELDS": paths}).stdout
    assert output.count("none of the last") == 1 and "records has meta.ts" in output
    assert theirs.redis_keys() == [] and theirs.settings.group_id not in str(
        theirs.admin.list_groups()
    )


def test_missing_topics_are_named_with_the_line_that_creates_them(make_world):
    world = make_world(create_topics=False)
    for command in ("worker", "check"):
        done = world.run(command, status=1)
        assert (
            f"--create --topic {world.topics.campaigns} --partitions 1" in done.stdout + done.stderr
        )
    assert world.kafka.topics(world.topics) == {}


def test_a_wrong_address_gets_one_line(world):
    nowhere = f"127.0.0.1:{free_port()}"
    for flag, value in (
        ("--redis-url", f"redis://:hunter2@{nowhere}"),
        ("--kafka-bootstrap-servers", nowhere),
    ):
        done = world.run("campaign", "create", "x", "--arm", "A", flag, value, status=1)
        [line] = done.stderr.splitlines()
        assert nowhere in line and "hunter2" not in line
    misspelt = world.run("worker", env={"ADBANDIT_KAFKA_OPTIONS": '{"lingr_ms": 1}'}, status=1)
    assert "lingr_ms" in misspelt.stderr


@pytest.mark.parametrize("validate_only", [False, True])
@pytest.mark.parametrize(
    ("name", "partitions", "configs", "cause"),
    [
        ("big", 100_000, {}, "PolicyViolation.*number of partitions"),
        ("odd", 1, {"cleanup.policy": "never"}, "InvalidConfiguration.*cleanup.policy"),
        ("empty", 0, {}, "InvalidPartitions"),
        ("a space", 1, {}, "InvalidTopic"),
    ],
)
def test_a_refused_topic_is_no_outage(world, name, partitions, configs, cause, validate_only):
    with pytest.raises(UserError, match=f"refuses to create the topic {name}: .*{cause}"):
        world.kafka.create(name, partitions, configs, validate_only=validate_only)


def test_validating_a_topic_does_not_create_it(world):
    world.kafka.create(world.topics.feedback, 1, {}, validate_only=True)
    world.kafka.create(world.topics.decisions, 1, {})
    world.kafka.create(world.topics.decisions, 1, {}, validate_only=True)
    assert list(world.kafka.topics(world.topics)) == [world.topics.decisions]


@pytest.mark.parametrize("error", [errors.InvalidConfigurationError, errors.PolicyViolationError])
def test_a_service_may_keep_min_insync_replicas_to_itself(world, monkeypatch, error):
    create_topics, asked = KafkaAdminClient.create_topics, []

    def as_msk_serverless(client, topics, **options):
        [topic] = topics.values()
        asked.append("min.insync.replicas" in topic["configs"])
        if asked[-1]:
            return {"topics": [{"error_code": error.errno, "error_message": None}]}
        return create_topics(client, topics, **options)

    monkeypatch.setattr(KafkaAdminClient, "create_topics", as_msk_serverless)
    layout = world.layout()
    assert asked == [True, False] * len(layout)
    assert world.kafka.configs(layout.campaigns.name)["cleanup.policy"] == "compact"
    assert world.kafka.configs(layout.feedback.name)["message.timestamp.type"] == "LogAppendTime"


def test_a_worker_stops_at_a_refused_topic(make_world):
    # Kafka's metrics write dots as underscores, so it refuses names that differ only in those.
    world = make_world()
    twin = world.topics.impressions.replace(".", "_")
    world.kafka.create(twin, 1, {})
    worker = world.start_worker()
    assert worker.process.wait(60) == 1
    assert f"collides with existing topic: {twin}" in worker.log.read_text()


def test_a_record_that_the_topic_refuses_is_no_outage(make_world, client):
    world = make_world(kafka_client=client)
    world.kafka.create(world.topics.dead_letters, 1, {"cleanup.policy": "compact"})
    with closing(open_publisher(world.settings)) as publisher:
        publisher.send(world.topics.dead_letters, [(None, b"a record with no key", None)])
        with pytest.raises(UserError, match=r"InvalidRecord|failed to validate record"):
            publisher.flush()
