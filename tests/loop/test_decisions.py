import json
import time
from collections import Counter
from itertools import cycle

import jsonschema
import pytest
from kafka.partitioner import murmur2
from scipy.stats import binomtest

from adbandit import Bandit
from schemas.events import Decision
from tests.support.servers import ROOT
from tests.support.waiting import eventually
from tests.support.world import said

DECISION_SCHEMA = json.loads((ROOT / "docs/schemas/decision.schema.json").read_text())


def numbered(count, prefix="i"):
    return [f"{prefix}-{number}" for number in range(count)]


def test_one_impression_one_ad_one_count(make_world, client):
    world = make_world(kafka_client=client)
    world.create(policy="uniform")
    world.impress("just before the first start")
    world.start_worker()
    [first] = world.decide(7)
    world.impress(*["7"] * 20)
    world.click("7", 7, "nobody")
    world.click(7, type="view")
    world.settle()

    records = world.records(world.topics.decisions)
    assert [json.loads(r.value) for r in records if r.key == b"7"] == [first] * 21
    assert all(r.partition == (murmur2(r.key) & 0x7FFFFFFF) % 3 for r in records)
    jsonschema.validate(first, DECISION_SCHEMA)
    absent = {"reason", "context", "weight", "rival", "lineup", "cohort"}
    absent |= {"arms", "probabilities", "weights", "rivals", "not_shown_slots", "needs_slot"}
    absent |= {"conversion_window_ends_at", "eligible_key", "agreed"}
    assert first.keys() == Decision.model_fields.keys() - absent
    assert (first["probability"], first["policy"], first["stale"]) == (0.5, "uniform", False)
    assert (world.total("shown"), world.counts("clicks")) == (2, {first["arm"]: 1})
    feedback = {"credited": 1, "duplicate": 1, "unmatched": 1, "skipped": 1}
    assert world.outcomes() == feedback | {"repeated": 20}


def test_bandit_gives_the_same_decisions_and_stats_as_the_worker(world):
    terms = {"policy": "ucb", "holdout": 0.0, "paused": ["C"]}
    world.create(arms="ABC", **terms)
    world.start_worker()
    bandit = Bandit(list("ABC"), name="spring", **terms)
    of_its_run = ("decided_at", "feedback_from", "window_ends_at", "generation", "source")
    for id_, fields in enumerate([{}, {"segment": "de"}, {"eligible_arms": []}, {}]):
        [theirs], [ours] = (
            world.decide(id_, **fields),
            bandit.decide([{"impression_id": id_} | fields]),
        )
        assert theirs.pop("eligible", None) == ("0-1" if theirs["arm"] else None)
        assert ours | {key: theirs[key] for key in of_its_run} == theirs
    for id_, fields in ((0, {}), (0, {}), (1, {"type": "not_shown"}), (9, {}), (3, {"reward": 0})):
        world.click(id_, **fields)
        bandit.feedback([{"impression_id": id_} | fields])
    world.settle()
    theirs, ours = world.json("stats", "spring"), bandit.stats()
    for arm in theirs["arms"] + ours["arms"]:
        del arm["chance_best"]
    assert ours | {"click_delay_seconds": None} == {key: theirs[key] for key in ours} | {
        "click_delay_seconds": None
    }


def test_sigterm_commits_and_leaves_the_group(make_world, client):
    world = make_world(kafka_client=client)
    world.create()
    worker = world.start_worker()
    world.impress(*numbered(3000))
    eventually(lambda: world.total("shown"))
    worker.stop()
    assert worker.process.returncode == 0
    assert world.kafka.members() == []
    [committed] = world.kafka.committed(world.layout().impressions).values()
    assert sum(committed) == world.total("shown") == len(world.read(world.topics.decisions))
    assert {json.loads(line)["level"] for line in worker.log.read_text().splitlines()} == {"info"}


@pytest.mark.long
def test_an_outage_longer_than_the_window_loses_no_click_and_teaches_nothing_false(world):
    world.create(window="4s", max_age="15s")
    worker = world.start_worker()
    world.decide("warm-up")
    [clicked] = world.decide("a")
    worker.stop(0)
    before = world.total("shown")
    world.click("a", timestamp=clicked["decided_at"])
    world.impress("waited")
    time.sleep(20)
    world.start_worker()
    world.settle()
    waited = world.read(world.topics.decisions)[-1]
    world.click("waited")
    world.settle()
    assert waited["stale"] and waited["arm"]
    assert (world.total("shown"), world.total("clicks")) == (before, 1)
    eventually(lambda: world.state().remembered, equals=0)


def test_not_shown_takes_the_show_back_once_in_any_order(world):
    world.create()
    world.start_worker()
    world.click("gave up early", type="not_shown")
    world.settle()
    early, *_ = world.decide("gave up early", "click first", "click last", "seen")
    world.click("click first", "seen")
    world.settle()
    world.click("click first", "click last", "click last", type="not_shown")
    world.settle()
    world.click("click last", "gave up early")
    world.settle()
    assert early["not_shown"]
    for command in ("audit", "rebuild"):
        world.run(command, "spring")
        assert (world.total("shown"), world.total("clicks"), world.outcomes()["not_shown"]) == (
            1,
            1,
            3,
        )


@pytest.mark.parametrize("policy", ["adaptive", "ucb"])
def test_eligible_arms(world, policy):
    world.create(arms="ABCD", paused=["D"], policy=policy)
    world.start_worker()
    decisions = world.decide(*numbered(200), eligible_arms=["B", "C", "D", "unknown"])
    assert {decision["arm"] for decision in decisions} == {"B", "C"}
    assert world.decide("one", eligible_arms=["A"])[0]["probability"] == 1
    for eligible in ([], ["D"]):
        [none] = world.decide(f"none-{len(eligible)}", eligible_arms=eligible)
        jsonschema.validate(none, DECISION_SCHEMA)
        assert (none["arm"], none["reason"]) == (None, "no_eligible_arm")
    assert world.total("shown") == 201


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_logged_probabilities_are_true(world, policy):
    world.create(arms="ABC", policy=policy, holdout=0.2)
    worker = world.start_worker()
    first = world.decide(*numbered(900, "first"))
    for arm, clicks in zip("ABC", (60, 55, 50), strict=True):
        world.click(*[d["impression_id"] for d in first if d["arm"] == arm][:clicks])
    world.settle()
    # A backlog makes large batches, and the draws of one batch share their probabilities.
    worker.stop()
    world.flood(numbered(6000))
    world.start_worker()
    world.settle()
    decisions = world.read(world.topics.decisions)[900:]
    assert 0.17 < sum(decision["holdout"] for decision in decisions) / 6000 < 0.23
    assert {d["probability"] for d in decisions if d["holdout"]} == {0.3333333}

    batches = Counter((d["decided_at"], d["holdout"]) for d in decisions)
    draws = Counter((d["decided_at"], d["holdout"], d["arm"], d["probability"]) for d in decisions)
    large = {key: count for key, count in draws.items() if batches[key[:2]] >= 200}
    assert sum(large.values()) > 3000
    for (at, holdout, _, probability), count in large.items():
        assert binomtest(count, batches[at, holdout], probability).pvalue > 1e-8


def test_segments_learn_their_own_best_ad_and_a_holdout_measures_the_lift(world):
    world.create(holdout=0.2)
    world.start_worker()
    liked = {"de": "A", "fr": "B"}
    for round_ in range(10):
        # They come mixed. In separate waves each ad would swing, as the clock cut the periods.
        segments = dict(zip(numbered(800, f"r{round_}"), cycle(liked)))
        events = (
            {"impression_id": i, "campaign": "spring", "segment": s} for i, s in segments.items()
        )
        world.send(world.topics.impressions, *events)
        world.settle()
        decisions = [
            d for d in world.read(world.topics.decisions) if d["impression_id"] in segments
        ]
        world.click(
            *[d["impression_id"] for d in decisions if d["arm"] == liked[d["segment"]]][::2]
        )
    world.settle()
    for segment, arm in liked.items():
        chosen = Counter(
            d["arm"] for d in decisions if d["segment"] == segment and not d["holdout"]
        )
        assert chosen[arm] > 0.9 * chosen.total()
    # The latest shows are not judged while their clicks could still be on their way.
    eventually(lambda: world.json("stats", "spring")["judged_shown"], equals=8000)
    stats = world.json("stats", "spring")
    assert {s["segment"]: s["most_shown"] for s in stats["segments"]} == {"de": "A", "fr": "B"}
    assert 0.2 < stats["lift"]["low"] < stats["lift"]["value"] < 1.6


def test_an_impression_can_name_the_partition_of_its_answer(make_world, client):
    world = make_world(kafka_client=client)
    world.create()
    world.start_worker()
    world.impress("too far", reply_partition=3)
    world.decide(*numbered(20), reply_partition=2)
    assert {record.partition for record in world.records(world.topics.decisions)} == {2}
    assert "reply_partition" in world.read(world.topics.dead_letters)[0]["detail"]
    assert world.json("dead-letters", "retry")["sent_back"] == 0


def test_a_backlog_of_impressions_does_not_starve_feedback(make_world, client):
    world = make_world(kafka_client=client)
    world.create()
    world.flood(numbered(100_000))
    world.click("nobody")
    world.start_worker()
    eventually(lambda: world.outcomes().get("unmatched"))
    assert world.total("shown") < 100_000


def test_records_that_expired_unread_are_reported(make_world, client):
    world = make_world(kafka_client=client)
    world.create()
    worker = world.start_worker()
    world.decide(*numbered(30))
    worker.stop()
    for _ in range(25):
        world.send(
            world.topics.impressions, {"impression_id": 1, "campaign": "spring"}, partition=0
        )
    world.expire(world.topics.impressions)
    said(world.start_worker(), "25 impressions records expired")
    assert world.decide("after")[0]["arm"]


def test_a_topic_that_is_made_again_starts_afresh(make_world, client):
    world = make_world(kafka_client=client)
    world.create()
    worker = world.start_worker()
    world.decide(*numbered(60))
    world.click(*numbered(30))
    world.settle()
    world.admin.delete_topics([world.topics.feedback])
    eventually(lambda: worker.log.read_text().count("Reading") > 1)
    world.producer.close()
    del world.producer
    world.click(*numbered(60)[30:])
    eventually(lambda: world.total("clicks"), equals=60)
