"""A repair of counts that were right leaves the same report, however long after the traffic."""

import random
import time

import pytest

from adbandit.services.local import LocalRedis, running
from tests.support.ports import free_port
from tests.support.waiting import eventually
from worker.core.periods import period_starts
from worker.replay.restore import catch_up
from worker.store.draft import Draft
from worker.store.folds import compact
from worker.store.presence import redis_now

RATES = {"A": 0.5, "B": 0.2, "C": 0.1}


@pytest.fixture
def world(make_world, tmp_path):
    with running([server := LocalRedis(tmp_path / "redis", free_port())], keep_data=False):
        yield make_world(redis_url=server.url)


def play(world, seconds):
    rng = random.Random(1)
    for second in range(seconds):
        began = time.monotonic()
        decisions = world.decide(*(f"{second}-{number}" for number in range(150)))
        world.click_at_rates(decisions, RATES, rng)
        time.sleep(max(began + 1 - time.monotonic(), 0))
    world.settle()


def wait_until_periods_would_merge(world):
    seconds = world.state().as_last_written().timeline["second"]

    def would_halve():
        merged = period_starts(seconds, world.state().tally.read_to // 1000)
        return len({*merged}) <= len({*seconds}) // 2 + 1

    eventually(would_halve)


def as_read(world):
    tally = world.state().as_last_written()
    report = world.json("stats", "spring")
    return tally.folded_at, tally.timeline.rows(), tally.days.rows(), report


@pytest.mark.long
def test_a_rebuild_changes_neither_the_timeline_nor_the_report(world):
    world.create(arms="ABC", holdout=0.3)
    worker = world.start_worker()
    play(world, 8)
    # The latest show still dates the timeline after it has been taken back.
    world.decide("never-seen")
    world.click("never-seen", type="not_shown")
    world.settle()
    wait_until_periods_would_merge(world)
    before, read_to = as_read(world), world.state().tally.read_to
    assert before[-1]["lift"] and before[-1]["judged_shown"] == 1200

    world.run("rebuild", "spring")
    assert as_read(world) == before
    assert read_to <= world.state().tally.read_to <= redis_now(world.store)

    worker.stop()
    # The report also tells how many workers there are.
    before, read_to = as_read(world), world.state().tally.read_to
    world.redis.flushall()
    world.run("rebuild", "spring")
    assert as_read(world) == before
    assert read_to <= world.state().tally.read_to <= redis_now(world.store)
    world.run("audit", "spring")


@pytest.mark.long
def test_a_catch_up_that_adds_a_late_click_keeps_the_periods(world):
    campaign = world.create(arms="ABC", holdout=0.3)
    worker = world.start_worker()
    world.decide("clicked-late")
    play(world, 6)
    wait_until_periods_would_merge(world)
    worker.stop()
    compact(world.store, campaign)
    before = world.state()

    world.click("clicked-late")
    draft = Draft(world.store, "spring", "a worker")
    assert draft.claim("")
    draft.fence()
    [repaired] = catch_up(world.store, world.kafka, [campaign], "a worker").done
    assert (repaired.from_start, repaired.feedback) == (False, 1)

    after = world.state()
    old, new = before.as_last_written(), after.as_last_written()
    assert new.timeline.rows("second", "shown") == old.timeline.rows("second", "shown")
    assert new.timeline["clicks"].sum() == old.timeline["clicks"].sum() + 1
    assert new.folded_at == old.folded_at
    assert after.baselines == before.baselines != [{}, {}]


def test_a_rebuild_keeps_the_repeats_and_brings_back_no_old_warning(world):
    campaign = world.create()
    world.start_worker()
    world.click(*(f"nobody-{number}" for number in range(600)))
    for batch in "ab":
        world.decide(*(ids := [f"{batch}-{number}" for number in range(250)]))
        world.click(*ids)
        world.settle()
        compact(world.store, campaign)
    world.decide("a-1")
    before = world.json("stats", "spring")
    assert before["repeated"] == 1 and "unmatched" not in str(before["warnings"])

    world.run("rebuild", "spring")
    after = world.json("stats", "spring")
    assert (after["repeated"], after["warnings"]) == (1, before["warnings"])
