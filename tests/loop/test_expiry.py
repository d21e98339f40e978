"""Exports, audits and repairs, after some partitions of the topics have expired."""

import csv
import time

import pytest
from kafka import TopicPartition

from schemas.limits import CLOCK_SKEW_MS
from tests.support.waiting import eventually
from tests.support.world import said
from worker.core.model import Watermarks
from worker.replay.coverage import Retained, needed_from, whole_from
from worker.store.decisions import forget_some

QUIET, BUSY = 0, 1
DAY = 86_400_000
FIXED = {"ADBANDIT_FEEDBACK_FIELDS": '{"type": "event"}', "ADBANDIT_CLICK_TYPES": "tap,click"}


@pytest.fixture
def world(make_world):
    world = make_world()
    world.create()
    world.worker = world.start_worker()
    return world


def click(world, partition, *ids, **fields):
    events = ({"impression_id": id_, "campaign": "spring"} | fields for id_ in ids)
    world.send(world.topics.feedback, *events, partition=partition)
    world.settle()


def expire(world, topic, partition):
    world.admin.delete_records({TopicPartition(topic, partition): -1})


def exported(world):
    """Whether each impression was clicked, and what the command says."""
    summary = world.json("export", "spring", file := world.folder / "spring.csv")
    rows = csv.DictReader(file.read_text().splitlines())
    return {row["impression_id"]: row["clicked"] == "true" for row in rows}, summary


def let_the_period_end():
    """No period of the timeline is longer than this until it is 96 seconds old."""
    time.sleep(8 - time.time() % 8)


@pytest.mark.parametrize("woke_up", [False, True], ids=["still quiet", "has a record again"])
def test_a_quiet_feedback_partition_costs_no_row_and_no_check(world, woke_up):
    click(world, QUIET, "nobody")
    expire(world, world.topics.feedback, QUIET)
    world.decide(*range(500), segment="de")
    click(world, BUSY, *range(0, 500, 10))
    click(world, QUIET, *["nobody"] * woke_up)

    clicked, summary = exported(world)
    assert clicked == {str(n): n % 10 == 0 for n in range(500)}
    assert (summary["covered_from"], summary["rows_left_out"]) == (None, 0)
    report = world.json("audit", "spring")
    assert (report["shown"], report["clicks"], report["unchecked_shows"]) == (500, 50, 0)

    decision = world.read(world.topics.decisions)[0]
    world.send(world.topics.decisions, decision | {"impression_id": "never stored"})
    found = [each["what"] for each in world.json("audit", "spring", status=1)["differences"]]
    assert any(what.startswith(f"shown of {decision['arm']} in the period") for what in found)


def test_a_quiet_decisions_partition_costs_no_row_and_no_check(world):
    world.create("other")
    world.decide("x", campaign="other", reply_partition=QUIET)
    expire(world, world.topics.decisions, QUIET)
    world.decide(*range(20), reply_partition=BUSY)
    click(world, BUSY, 3)

    clicked, summary = exported(world)
    assert (clicked, summary["covered_from"]) == ({str(n): n == 3 for n in range(20)}, None)
    assert "agrees with the topics: 20 shown, 1 clicks" in world.run("audit", "spring").stdout


def test_expired_decisions_take_no_other_row_with_them(world):
    world.decide(*range(5), reply_partition=QUIET)
    world.decide(*range(5, 20), reply_partition=BUSY)
    click(world, BUSY, 0, 5)
    expire(world, world.topics.decisions, QUIET)

    clicked, summary = exported(world)
    assert clicked == {str(n): n == 5 for n in range(5, 20)} and summary["covered_from"]
    report = world.json("audit", "spring")
    assert (report["shown"], report["unchecked_shows"]) == (15, 5)


@pytest.mark.parametrize("kind", ["click", "not_shown"])
def test_rows_are_left_out_up_to_the_last_one_whose_feedback_has_expired(world, kind):
    world.decide("early", "lost its feedback")
    click(world, QUIET, "lost its feedback", type=kind)
    expire(world, world.topics.feedback, QUIET)
    (file := world.folder / "spring.csv").write_text("earlier")
    assert "nothing can be exported" in world.run("export", "spring", file, status=1).stderr
    assert file.read_text() == "earlier"
    done = world.run("audit", "spring", status=2)
    assert "could be checked" in done.stderr and "agrees" not in done.stdout

    let_the_period_end()
    world.decide("clicked", "ignored")
    click(world, BUSY, "clicked")
    clicked, summary = exported(world)
    assert (clicked, summary["rows_left_out"]) == ({"clicked": True, "ignored": False}, 2)
    said_by_audit = world.run("audit", "spring").stdout
    assert "earlier shows were not checked" in said_by_audit
    assert "agrees with the topics: 2 shown, 1 clicks" in said_by_audit


@pytest.mark.parametrize("why", ["no worker read it", "Redis is empty", "the loss was accepted"])
def test_a_redis_that_lacks_the_expired_click_too_vouches_for_no_row(world, why):
    world.decide("a")
    if why != "no worker read it":
        click(world, QUIET, "a")
    world.worker.stop()
    world.send(world.topics.feedback, {"impression_id": "a", "campaign": "spring"}, partition=QUIET)
    if why != "no worker read it":
        topic = world.layout().feedback
        world.kafka.set_offsets(topic, world.kafka.ends(topic)[topic.id])
        world.redis.delete(*(key for key in world.redis_keys() if "spring" in key))
    expire(world, world.topics.feedback, QUIET)
    if why == "Redis is empty":
        world.expire(world.topics.decisions)
    if why == "the loss was accepted":
        world.run("rebuild", "spring", "--accept-loss")
    done = world.run("export", "spring", world.folder / "spring.csv", status=1)
    assert "nothing can be exported" in done.stderr


def test_after_an_accepted_loss_the_rows_younger_than_the_retention_are_exported(
    make_world, monkeypatch
):
    world, long_ago = make_world(), int(time.time() * 1000) - 8 * DAY
    monkeypatch.setattr("worker.control.campaigns.redis_now", lambda _: long_ago)
    world.create()
    worker = world.start_worker()
    click(world, QUIET, "nobody")
    expire(world, world.topics.feedback, QUIET)
    world.decide("clicked", "ignored")
    click(world, BUSY, "clicked")
    worker.stop()
    world.redis.delete(*(key for key in world.redis_keys() if "spring" in key))
    assert "incomplete" in world.run("rebuild", "spring", "--accept-loss").stdout
    assert exported(world)[0] == {"clicked": True, "ignored": False}


def test_a_partition_that_a_new_topic_never_used_has_lost_nothing(make_world):
    world, hour_ago = make_world(), int(time.time() * 1000) - 3_600_000
    world.kafka.create(world.topics.feedback, 3, {})
    campaign, layout = world.create(), world.layout()
    world.send(world.topics.feedback, b"{}", partition=BUSY, timestamp_ms=hour_ago)
    needed = needed_from(layout, campaign)
    del needed[layout.feedback.id]
    times = whole_from(world.kafka, layout, Retained(world.kafka, layout), needed, 2 * hour_ago)
    assert times == [0, hour_ago + CLOCK_SKEW_MS]


def test_a_rebuild_keeps_every_count_beside_a_quiet_partition(make_world, client):
    world = make_world(kafka_client=client)
    world.create()
    world.start_worker()
    world.decide(*range(20))
    # A transaction ends with a marker, which expires too and which no worker is given.
    producer = world.kafka_client(type(world.producer), transactional_id=world.settings.namespace)
    producer.init_transactions()
    producer.begin_transaction()
    producer.send(world.topics.feedback, b'{"impression_id": 0, "campaign": "spring"}', partition=0)
    producer.commit_transaction()
    producer.close()
    layout = world.layout()
    eventually(lambda: (world.state().checkpoint or {}).get(layout.feedback.id), equals=[2, 0, 0])
    expire(world, world.topics.feedback, QUIET)
    click(world, BUSY, 1, 2)
    [result] = world.json("rebuild", "spring")["campaigns"]
    assert (result["shown"], result["clicks"], result["incomplete"]) == (20, 3, False)


@pytest.mark.long
def test_a_retried_click_counts_once_beside_an_expired_partition_and_survives_a_repair(make_world):
    world = make_world()
    world.create(window="10s", max_age="30s")
    worker = world.start_worker()
    world.decide("warm")

    def show_and_tap(id_):
        world.impress(id_)
        click(world, BUSY, id_, event="tap")

    show_and_tap("clicked before")
    click(world, QUIET, "clicked before")
    let_the_period_end()
    show_and_tap("not clicked before")
    worker.stop()
    expire(world, world.topics.feedback, QUIET)
    # The window and the grace must pass, since Kafka stamps the copies with its own clock.
    time.sleep(20)
    worker = world.start_worker(env=FIXED)
    layout, later = world.layout(), int(time.time() * 1000) + 60_000
    ends = world.kafka.ends(layout.decisions, layout.feedback)
    forget_some(world.store, [world.definitions.get("spring")], ends, Watermarks(later, later))
    assert (world.state().remembered, world.total("clicks")) == (0, 1)
    keys = [key for key in world.redis_keys() if "spring" in key]
    backup = {key: world.store.command("DUMP", key) for key in keys}

    assert "Sent 2 back" in world.run("dead-letters", "retry", env=FIXED).stdout
    world.settle()
    assert world.total("clicks") == 2
    worker.stop()
    world.redis.delete(*(key for key in world.redis_keys() if "spring" in key))
    world.store.command_all([("RESTORE", key, 0, value) for key, value in backup.items()])
    world.redis.hset(f"{world.settings.namespace}:{{spring}}:v3:ledger", "server", "another")
    said(world.start_worker(env=FIXED), "against the topics")
    assert world.total("clicks") == 2
