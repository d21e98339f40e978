"""One campaign, worker or deployment in trouble, and the others going on."""

import json
import time
from contextlib import closing

import pytest

from adbandit.services.local import LocalRedis, running
from schemas.reading.parser import Parser
from tests.faults.proxy import Proxy
from tests.support.ports import free_port
from tests.support.repairs import fenced_draft
from tests.support.waiting import eventually
from tests.support.world import said
from worker.replay import join, repair, rows
from worker.replay.audit import audit
from worker.replay.restore import rebuild
from worker.replay.rewrite import Rewrite
from worker.store.draft import end_hold, read_repairs


@pytest.fixture
def busy(world):
    for name in ("spring", "summer"):
        world.create(name, holdout=0.2)
    world.worker = world.start_worker()
    world.decide(*range(40), segment="de")
    world.click(*range(10))
    world.settle()
    return world


def is_fenced(world):
    return read_repairs(world.store, ["spring"])[0].fence is not None


def totals(world):
    return world.total("shown"), world.total("clicks")


def test_a_rebuild_fences_only_for_the_tail_and_misses_nothing(busy, monkeypatch):
    world, advance, answers = busy, Rewrite.advance, []

    def with_traffic_afterwards(*arguments):
        advance(*arguments)
        n = len(answers)
        if not n:
            world.campaigns().change("spring", lambda _: {"arms": list("ABC"), "paused": ["A"]})
        # The first try at the swap comes too late, so workers pass this feedback over.
        if n == 1:
            end_hold(world.store, "spring")
        world.click(10 + n, 0)
        world.click(1 + n, type="not_shown")
        for name, arm in (("spring", "C"), ("summer", "B")):
            world.impress(f"new-{n}", campaign=name, eligible_arms=[arm])

        def answered():
            new = [
                d for d in world.read(world.topics.decisions) if d["impression_id"] == f"new-{n}"
            ]
            return len(new) == 2 and {d["campaign"]: d["arm"] or d["reason"] for d in new}

        answers.append((is_fenced(world), eventually(answered)))

    monkeypatch.setattr(Rewrite, "advance", with_traffic_afterwards)
    monkeypatch.setattr(repair, "_SHORT_PASS_SECONDS", 1e9)
    monkeypatch.setattr(repair, "_HOLDS_MS", [60_000, 60_000])
    [result] = rebuild(world.store, world.kafka, [world.definitions.get("spring")]).done
    refused = True, {"spring": "in_repair", "summer": "B"}
    assert answers == [(False, {"spring": "C", "summer": "B"}), refused, refused]
    assert result.from_start and not is_fenced(world)
    world.settle()
    assert totals(world) == (41 - 3, 13 - 3)
    assert world.outcomes() == {"credited": 13, "duplicate": 3, "not_shown": 3}
    world.run("audit", "spring")


def test_a_campaign_whose_start_has_expired_is_not_fenced_during_anothers_recount(
    busy, monkeypatch
):
    ends = busy.kafka.ends(busy.layout().decisions, busy.layout().feedback)
    eventually(lambda: busy.state().checkpoint, equals=ends)
    busy.expire(busy.topics.decisions)
    advance, fenced = Rewrite.advance, []

    def noting(rewrite, *arguments):
        if rewrite.campaign.name == "autumn":
            fenced.append(is_fenced(busy))
        advance(rewrite, *arguments)

    monkeypatch.setattr(Rewrite, "advance", noting)
    campaigns = [busy.create("autumn"), busy.definitions.get("spring")]
    done = rebuild(busy.store, busy.kafka, campaigns).done
    assert [result.from_start for result in done] == [False, True] and set(fenced) == {False}


def test_the_workers_finish_a_repair_whose_process_died_behind_its_fence(busy):
    busy.worker.stop()
    fenced_draft(busy.store, "spring", hold_ms=60_000, repairer="rebuild-dead")
    assert "awaits a repair" in busy.run("audit", "spring", status=2).stderr
    busy.click(10)
    busy.start_worker()
    eventually(lambda: is_fenced(busy), equals=False)
    assert busy.decide("later")[0]["arm"]
    assert totals(busy) == (41, 11)


def test_an_audit_waits_for_workers_that_kafka_has_lost_sight_of(busy, monkeypatch):
    busy.worker.stop(0)
    fenced_draft(busy.store, "spring", hold_ms=60_000, repairer="rebuild-dead")
    monkeypatch.setattr(busy.kafka, "members", list)
    busy.start_worker()
    assert audit(busy.store, busy.kafka, busy.definitions.get("spring")).differences == []


def test_a_campaign_that_cannot_be_repaired_is_refused_alone(busy):
    world = busy
    world.expire(world.topics.decisions)
    world.create("autumn")
    world.redis.delete(*(key for key in world.redis_keys() if "spring" in key))
    world.click(20)
    for attempt in ("early", "late"):
        [refused] = world.decide(attempt)
        assert (refused["arm"], refused["reason"]) == (None, "in_repair")
        assert world.decide(f"{attempt}-other", campaign="summer")[0]["arm"]
        said(world.worker, "gets no ads until it is repaired")
    eventually(lambda: "--accept-loss" in world.json("stats", "spring")["warnings"][0])

    done = world.run("rebuild", "--all", status=1)
    assert "Rebuilt autumn" in done.stdout and "'spring' needs" in done.stderr
    world.run("rebuild", "spring", "--accept-loss")
    assert world.decide("after")[0]["arm"]
    assert world.read(world.topics.dead_letters) == []
    assert world.worker.log.read_text().count("gets no ads") == 1


def test_an_audit_parses_only_its_own_campaign(busy, monkeypatch):
    busy.decide(*range(30), campaign="summer")
    escaped = b'{"impression_id": 1, "campaign": "\\u0073ummer"}'
    busy.send(busy.topics.feedback, escaped)
    busy.settle()
    parsed = []
    for owner, name in ((Parser, "feedback"), (rows.events.Decision, "model_validate_json")):
        parse = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, parse=parse: parsed.append(a) or parse(*a))
    report = audit(busy.store, busy.kafka, busy.definitions.get("summer"))
    assert (report.differences, *report.totals[:2], len(parsed)) == ([], 30, 1, 31)


def test_an_audit_outlives_records_that_expire_while_it_reads(busy, monkeypatch):
    read_range = join.read_range

    def expiring_first(settings, topic, *offsets):
        busy.expire(topic.name)
        return read_range(settings, topic, *offsets)

    monkeypatch.setattr(join, "read_range", expiring_first)
    report = audit(busy.store, busy.kafka, busy.definitions.get("spring"))
    assert report.covered_from and report.differences == []


def test_an_audit_that_could_not_check_has_its_own_status(world):
    world.create()
    world.run("audit", "no such campaign", status=2)
    for wrong in (
        {"ADBANDIT_REDIS_URL": f"redis://127.0.0.1:{free_port()}"},
        {"ADBANDIT_PARTITIONS": "x"},
    ):
        world.run("audit", "spring", env=wrong, status=2)


def is_member(world, worker):
    return any(f"-{worker.process.pid}-" in member for member in world.kafka.members())


@pytest.mark.long
def test_a_worker_that_is_cut_off_from_redis_leaves_and_comes_back(make_world, client, redis_url):
    world = make_world(kafka_client=client)
    world.create()
    with closing(Proxy(free_port(), int(redis_url.rpartition(":")[2]))) as proxy:
        world.start_worker()
        cut_off = world.start_worker(env={"ADBANDIT_REDIS_URL": proxy.url})
        eventually(lambda: len(world.kafka.members()), equals=2)
        world.decide(*range(30))
        proxy.mode, cut_at = "drop", time.time()
        world.flood(range(30, 60))
        world.settle()
        assert world.total("shown") == 60 and not is_member(world, cut_off)
        lines = map(json.loads, cut_off.log.read_text().splitlines())
        [left] = (line["time"] for line in lines if line["message"].startswith("Leaving"))
        assert left < time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(cut_at + 10))
        proxy.mode = "pass"
        eventually(lambda: is_member(world, cut_off))


def test_a_worker_with_an_empty_redis_takes_no_partitions(busy, tmp_path):
    with running([empty := LocalRedis(tmp_path / "empty", free_port())], keep_data=False):
        stray = busy.start_worker(env={"ADBANDIT_REDIS_URL": empty.url})
        said(stray, "Redis has lost campaigns")
        busy.flood(range(40, 70))
        busy.settle()
        assert busy.total("shown") == 70 and not is_member(busy, stray)
        busy.run("rebuild", "spring")


@pytest.mark.parametrize("setting", ["ADBANDIT_FEEDBACK_TOPIC", "ADBANDIT_GROUP_ID"])
def test_a_namespace_refuses_a_stranger_until_it_is_moved(busy, setting):
    world, other = busy, {setting: f"{busy.settings.namespace}.other"}
    for command, status in (
        (["worker"], 1),
        (["rebuild", "spring"], 1),
        (["dead-letters", "retry"], 1),
        (["audit", "spring"], 2),
    ):
        assert "adbandit bind" in world.run(*command, env=other, status=status).stderr
    assert "adbandit bind" in world.run("check", env=other, status=1).stdout
    # A change to a campaign has nothing to do with the group.
    world.run("campaign", "add-arm", "spring", "C", env=other, status=int("TOPIC" in setting))
    assert "still use" in world.run("bind", env=other, status=1).stderr

    world.worker.stop()
    assert len(world.json("bind", env=other)["was"]) == 1
    world.run("worker", status=1)
    said(world.start_worker(env=other), "Reading")
    topic = other.get("ADBANDIT_FEEDBACK_TOPIC", world.topics.feedback)
    world.send(topic, {"impression_id": 20, "campaign": "spring"})
    eventually(lambda: totals(world), equals=(40, 11))
    assert world.outcomes() == {"credited": 11}
