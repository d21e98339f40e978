"""`adbandit check` runs what the worker will run, and writes nothing."""

import re
import sys
from contextlib import closing
from hashlib import sha1

import pytest

from adbandit.check.setup import run_checks
from tests.support.redis_servers import Relay, direct, plain_redis, send


@pytest.fixture
def own_redis(tmp_path):
    with plain_redis(tmp_path / "redis") as server:
        yield server


def details(world, status, **changes):
    findings = run_checks(world.settings.model_copy(update=changes))
    return "\n".join(finding.detail for finding in findings if finding.status == status)


def test_it_writes_nothing_and_joins_no_group(make_world, own_redis, client):
    world = make_world(redis_url=own_redis.url, kafka_client=client)
    world.layout()
    assert details(world, "problem") == ""
    assert direct(own_redis).info()["rdb_changes_since_last_save"] == 0
    assert world.settings.group not in str(world.admin.list_groups())


def test_it_creates_no_topic(make_world, client):
    world = make_world(kafka_client=client)
    assert details(world, "problem") == ""
    assert world.kafka.describe(world.topics) == {}


def test_a_missing_topic_that_kafka_would_not_create_is_a_problem(world):
    # Kafka takes a dot and an underscore for the same character in a new topic's name.
    world.kafka.create(world.topics.feedback.replace(".", "_"), 1, {})
    [problem] = details(world, "problem").splitlines()
    assert "collides" in problem and "kafka-topics.sh --create" in problem


def test_without_info_it_warns_of_what_it_cannot_see(make_world, own_redis):
    send(own_redis, "ACL", "SETUSER", "default", "-info")
    world = make_world(redis_url=own_redis.url)
    assert "does not show the eviction policy" in world.run("check").stdout


@pytest.mark.parametrize(
    ("text", "broken"),
    [
        (b"cmsgpack.unpack", b"no_such_library.unpack"),
        (b"compare_and_set(false)", b"error('refused')"),
        (b"local STEP", b"local 1STEP"),
    ],
    ids=["a library is missing", "feedback fails", "a housekeeping script does not load"],
)
def test_a_redis_that_cannot_run_the_scripts_is_a_problem(make_world, own_redis, text, broken):
    with closing(Relay(own_redis.port, rewriting_scripts(text, broken))) as relay:
        assert "refused a command" in details(make_world(redis_url=relay.url), "problem")


def test_a_redis_whose_scripts_cannot_ask_the_acl_is_only_a_warning(make_world, own_redis):
    with closing(Relay(own_redis.port, rewriting_scripts(b"acl_check_cmd", b"absent"))) as relay:
        assert "not checked" in make_world(redis_url=relay.url).run("check").stdout


def rewriting_scripts(text, replacement):
    sources = {}

    def rewrite(words):
        if words[:2] == [b"SCRIPT", b"LOAD"]:
            source = sources[sha1(words[2]).hexdigest().encode()] = words[2].replace(
                text, replacement
            )
            return "SCRIPT", "LOAD", source
        if words[0] == b"EVALSHA" and words[1] in sources:
            return "EVAL", sources[words[1]], *words[2:]
        return words

    return rewrite


@pytest.mark.parametrize(
    ("client", "options", "words"),
    [
        ("kafka-python", {"compression_type": "zip"}, "zip"),
        ("kafka-python", {"fetch_max_wait_ms": 60_000, "session_timeout_ms": 60_000}, "timeout"),
        ("confluent-kafka", {"no.such.option": 1}, "no.such.option"),
        ("confluent-kafka", {"max.poll.interval.ms": 1000}, "max.poll.interval.ms"),
        ("confluent-kafka", {"security.protocol": "SSL"}, "cannot connect.*SSL"),
    ],
)
def test_a_wrong_option_of_the_workers_client_is_a_problem(world, client, options, words):
    setting = "kafka_options" if client == "kafka-python" else "confluent_options"
    assert re.search(words, details(world, "problem", kafka_client=client, **{setting: options}))


def test_a_missing_confluent_kafka_is_a_problem(world, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    assert "not installed" in details(world, "problem", kafka_client="confluent-kafka")


def test_check_reads_conversions_slots_and_users(make_world):
    world = make_world(
        impression_fields={"user_id": "user.id", "slots": "page.ads"},
        feedback_fields={"slot": "place", "event_id": "order.id", "value": "order.total"},
    )

    def said(*statuses):
        findings = run_checks(world.settings)
        found = (f for f in findings if f.subject in world.topics and f.status in statuses)
        return "\n".join(finding.detail for finding in found)

    world.create(goal="revenue")
    world.create("summer")
    world.impress(1, user={"id": "ada@example.org"})
    world.click(*range(9))
    world.click(1, campaign="summer", type="conversion", order={"total": -1})
    assert said("warning", "problem") == ""
    assert "user_id=" in (fine := said("ok")) and "ada@" not in fine
    assert "1 of the last 10 records read as conversions that are skipped" in fine

    world.impress(2, page={"ads": 3})
    world.click(1, 2, type="conversion", order={"total": "59,90"})
    world.click(3, type="conversion")
    assert "dead letters (order.total: must be a plain number" in said("problem")
    for words in ("records has order.id", "9 clicks name no slot", "conversions have no value"):
        assert words in said("warning")
