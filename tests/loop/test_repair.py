import json
import shutil
import signal
import time

import pytest

from adbandit.services.local import LocalRedis, running
from tests.support.ports import free_port
from tests.support.tallies import named_pairs
from tests.support.waiting import eventually
from tests.support.world import said
from worker.replay.compare import compare
from worker.store.draft import read_repairs


@pytest.fixture
def own_redis(tmp_path):
    with running([server := LocalRedis(tmp_path / "redis", free_port())], keep_data=False):
        yield server


@pytest.fixture
def world(own_redis, make_world):
    world = make_world(redis_url=own_redis.url)
    world.create(arms="ABZ", holdout=0.2, context={"round": "category", "age": [30]})
    world.worker = world.start_worker()
    play(world, "first")
    return world


def play(world, prefix, count=100):
    ids = [f"{prefix}-{number}" for number in range(count)]
    half = count // 2
    world.impress(*ids[:half], context={"round": prefix, "age": 20}, eligible_arms=["A", "B"])
    world.decide(*ids[half:], context={"round": prefix, "age": 40}, segment="de")
    world.click(*ids[::4], ids[0], f"{prefix}-nobody")
    world.settle()


def totals(world):
    return world.total("shown"), world.total("clicks")


def evidence(world):
    """What a policy learns from besides the totals, whatever the periods and values' numbers."""
    tally = world.state().as_last_written()
    timeless = tally.timeline.replace(second=0 * tally.timeline["second"])
    return named_pairs(tally), timeless.summed().rows()


def wait_for_checkpoint(world):
    layout = world.layout()
    ends = world.kafka.ends(layout.decisions, layout.feedback)
    eventually(lambda: world.state().checkpoint, equals=ends)


def back_up(server):
    server.stop()
    shutil.copytree(server.folder / "appendonlydir", server.folder / "backup")
    server.start()


def restore(server):
    server.stop()
    shutil.rmtree(server.folder / "appendonlydir")
    (server.folder / "backup").rename(server.folder / "appendonlydir")
    server.start()


def test_audit_finds_a_wrong_count_and_rebuild_mends_it(world):
    assert world.json("audit", "spring")["differences"] == []
    clicks = world.counts("clicks").get("A", 0)
    world.redis.hincrby(f"{world.settings.namespace}:{{spring}}:clicks", "A", 5)
    difference = {"what": "clicks of A", "redis": clicks + 5, "expected": clicks}
    assert world.json("audit", "spring", status=1)["differences"] == [difference]
    assert "clicks of A" in world.run("audit", "spring", status=1).stdout
    world.run("rebuild", " spring")
    world.run("audit", "spring")


def test_an_empty_redis_stops_the_worker_until_a_rebuild_restores_everything(world):
    world.run("campaign", "add-arm", "spring", "C")
    definition, before = world.json("campaign", "show", "spring"), world.state()
    world.redis.flushall()
    world.click("first-1")
    world.send(world.topics.impressions, b"broken")
    said(world.worker, "adbandit rebuild")
    time.sleep(1)
    assert world.read(world.topics.dead_letters) == []
    assert "rebuild" in world.run("campaign", "create", "spring", "--arm", "A", status=1).stderr
    assert not world.json("audit", "spring", status=1)["ok"]

    for arguments in (["--all"], ["spring"]):
        world.run("rebuild", *arguments)
        assert totals(world) == (100, 26)
    assert world.json("campaign", "show", "spring") == definition
    assert (
        world.state().tally.totals["shown"] == before.tally.totals["shown"]
        and world.state().remembered == 100
    )
    world.click("first-2", "first-4")
    world.decide("first-3")
    assert totals(world) == (100, 27)
    world.run("audit", "spring")
    assert not [key for key in world.redis_keys() if "draft" in key]


def test_a_rebuild_restores_the_policys_evidence_exactly(world):
    world.worker.stop()
    before, learned = world.state().tally, evidence(world)
    world.redis.flushall()
    world.run("rebuild", "spring")
    after = world.state()
    recount = after.tally.as_of(after.now // 1000)
    assert evidence(world) == learned and recount.timeline["wins"].sum() > 0
    # The values may have other numbers now, so the pairs were compared by their names.
    before.pairs, before.recent_pairs = recount.pairs, []
    assert compare(before, recount) == []
    assert after.tally.delays.sum() == 25


def test_a_recount_finds_the_line_ups_that_the_worker_counted(make_world):
    world = make_world()
    world.create(arms="ABCD", paused=["D"])
    world.start_worker()
    play(world, "first")
    rows = world.state().as_last_written().timeline
    lined_up = rows.where(rows["lineup"] == 1 + 0b0111)
    assert lined_up["shown"].sum() == 50 and lined_up["clicks"].sum() == 12
    assert world.json("audit", "spring")["differences"] == []


def test_a_rebuild_that_is_killed_leaves_no_draft_and_stops_nothing(world):
    # A rebuild waits for a paused worker for as long as that is in the group.
    world.worker.stop()
    world.worker = world.start_worker(
        env={"ADBANDIT_KAFKA_OPTIONS": '{"session_timeout_ms": 45000}'}
    )
    world.decide("first-0")
    world.worker.process.send_signal(signal.SIGSTOP)
    rebuild = world.start_command("rebuild", "spring")
    eventually(lambda: read_repairs(world.store, ["spring"])[0].repairer)
    rebuild.stop(0)
    world.redis.hset(f"{world.settings.namespace}:{{spring}}:v3:draft:decisions", "id", "half")
    world.worker.process.send_signal(signal.SIGCONT)
    play(world, "second")
    assert totals(world) == (200, 50)
    eventually(lambda: [key for key in world.redis_keys() if "draft" in key], equals=[])


def test_an_empty_name_does_not_mean_every_campaign(world):
    assert "no campaign ''" in world.run("rebuild", "", "--accept-loss", status=1).stderr


def test_a_rebuild_with_other_field_settings_does_not_replace_good_counts(world):
    world.click("first-1", type="view")
    world.settle()
    for fields in ({"impression_id": "id"}, {"type": "event"}):
        wrong = {"ADBANDIT_FEEDBACK_FIELDS": json.dumps(fields)}
        assert "settings" in world.run("rebuild", "spring", env=wrong, status=1).stderr
    play(world, "second")
    assert totals(world) == (200, 50)


def test_a_backup_is_caught_up_by_itself_although_older_history_has_expired(world, own_redis):
    world.create("gone")
    wait_for_checkpoint(world)
    for topic in (world.topics.decisions, world.topics.feedback):
        world.expire(topic)
    back_up(own_redis)
    world.disconnect()
    said(world.worker, "against the topics")
    world.run("campaign", "add-arm", "spring", "C")
    world.run("campaign", "delete", "gone", "--yes")
    world.create("newer")
    world.decide("x", campaign="newer")
    # So many that they are put back in several steps.
    world.flood(range(6000))
    play(world, "second")
    shown, learned = world.counts("shown"), evidence(world)

    restore(own_redis)
    world.disconnect()
    eventually(lambda: world.counts("shown"), equals=shown)
    eventually(lambda: world.total("shown", "newer"), equals=1)
    assert [c["name"] for c in world.json("campaign", "list")] == ["newer", "spring"]
    eventually(lambda: world.state().remembered, equals=6200)
    assert evidence(world) == learned
    [result] = world.json("rebuild", "spring")["campaigns"]
    assert (result["from_start"], result["incomplete"], totals(world)) == (False, False, (6200, 50))


def test_with_history_expired_and_no_backup_only_accepting_the_loss_goes_on(world):
    world.expire(world.topics.decisions)
    play(world, "second")
    assert world.json("audit", "spring")["covered_from"]
    world.redis.flushall()
    assert "--accept-loss" in world.run("rebuild", "spring", status=1).stderr
    assert world.counts("shown") == {}
    world.run("rebuild", "spring", "--accept-loss")
    play(world, "third")
    stats = world.json("stats", "spring")
    assert (stats["shown"], stats["incomplete"]) == (200, True)


@pytest.mark.long
def test_a_partial_audit_still_finds_what_it_can(world):
    world.expire(world.topics.decisions)
    world.decide(*range(50))
    time.sleep(14)
    [decision] = world.decide("covered", segment="new")
    assert "no longer" in world.run("audit", "spring").stdout
    world.send(world.topics.decisions, decision | {"impression_id": "never stored"})
    found = [d["what"] for d in world.json("audit", "spring", status=1)["differences"]]
    assert any(what.startswith(f"shown of {decision['arm']} in the period") for what in found)
    assert f"shown of {decision['arm']} with segment new" in found


def test_of_two_decisions_that_contradict_the_earlier_stands(world):
    [first] = world.decide("twice")
    shown, other = world.counts("shown"), "B" if first["arm"] == "A" else "A"
    source = {"partition": 0, "offset": 10**6}
    world.send(world.topics.decisions, first | {"arm": other, "source": source}, key=b"twice")
    report = world.json("audit", "spring")
    assert [(c["impression_id"], c["overruled_arm"]) for c in report["contradiction_examples"]] == [
        ("twice", other)
    ]
    world.run("rebuild", "spring")
    assert world.counts("shown") == shown
    assert world.decide("twice") == [first]


def test_a_campaign_that_is_created_again_has_none_of_its_old_history(world):
    world.run("campaign", "delete", "spring", "--yes")
    assert not [key for key in world.redis_keys() if "spring" in key]
    world.create()
    world.decide("first-0")
    world.run("rebuild", "spring")
    assert (totals(world), world.outcomes()) == ((1, 0), {})


def test_the_worker_refuses_a_redis_that_evicts(world):
    world.redis.config_set("maxmemory-policy", "allkeys-lfu")
    assert world.worker.process.wait(30) == 1
    assert "noeviction" in world.run("worker", status=1).stderr


def test_an_outage_is_explained_once(world, own_redis):
    own_redis.stop()
    world.impress("waits")
    time.sleep(6)
    own_redis.start()
    said(world.worker, "Going on")
    assert world.worker.log.read_text().count("is unavailable") == 1


@pytest.mark.long
def test_a_redis_full_of_young_decisions_drains_by_itself(world):
    world.create("brief", window="1s", max_age="3s")
    world.redis.config_set("maxmemory", world.redis.info()["used_memory"] + 1_000_000)
    world.flood(range(30_000), campaign="brief")
    said(world.worker, "is full")
    world.click("first-1")
    eventually(lambda: world.total("clicks"), equals=26)
    world.settle()
    assert {d["impression_id"] for d in world.read(world.topics.decisions)} >= set(
        map(str, range(30_000))
    )
    eventually(lambda: world.state("brief").remembered, equals=0)
    assert world.decide("after")[0]["arm"]
    world.run("audit", "brief")
