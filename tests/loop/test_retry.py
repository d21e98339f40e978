"""Clicks that were dead letters, sent back after their decisions were forgotten."""

import time

import pytest

from schemas.campaign import Campaign
from tests.support.waiting import eventually
from tests.support.world import said
from worker.core.model import Decision, Feedback, Show, Watermarks
from worker.core.tally import Tally
from worker.replay.join import Published
from worker.replay.recount import Recount
from worker.store.decisions import forget_some

NOON, HOUR = 1_772_366_400_000, 3_600_000
FIXED = {"ADBANDIT_FEEDBACK_FIELDS": '{"type": "event"}', "ADBANDIT_CLICK_TYPES": "tap,click"}


def forget_all_that_may_go(world, ahead_ms):
    later = int(time.time() * 1000) + ahead_ms
    checkpoint = world.state().checkpoint
    forget_some(
        world.store, [world.definitions.get("spring")], checkpoint, Watermarks(later, later)
    )


@pytest.mark.long
@pytest.mark.parametrize("twist", ["rebuilt first", "rolled back afterwards"])
def test_a_click_that_arrived_in_time_counts_once_after_a_late_retry(world, twist):
    world.create(window="5s", max_age="30s")
    worker = world.start_worker()
    world.decide("warm")
    world.impress(*range(20), segment="de")
    eventually(lambda: world.total("shown"), equals=21)
    world.click(0, event="click")
    world.click(*range(10), 1, "nobody", event="tap")
    world.settle()
    worker.stop()
    # The window and the grace must pass, since Kafka stamps the copies with its own clock.
    time.sleep(15)
    world.click(15, event="tap")
    worker = world.start_worker(env=FIXED)
    world.settle()
    forget_all_that_may_go(world, 60_000)
    assert (world.state().remembered, world.total("clicks")) == (0, 1)
    world.run("audit", "spring", env=FIXED)
    if twist == "rebuilt first":
        world.run("rebuild", "spring", env=FIXED)
    keys = [key for key in world.redis_keys() if "spring" in key]
    backup = {key: world.store.command("DUMP", key) for key in keys}

    done = world.run("dead-letters", "retry", env=FIXED)
    assert "Sent 12 back" in done.stdout and done.stderr.startswith("1 of those")
    world.settle()
    # An id that is decided again must not hide the decision that its retried click was for.
    forget_all_that_may_go(world, 60_000)
    world.decide(5)
    if twist == "rolled back afterwards":
        worker.stop()
        world.redis.delete(*(key for key in world.redis_keys() if "spring" in key))
        world.store.command_all([("RESTORE", key, 0, value) for key, value in backup.items()])
        world.redis.hset(f"{world.settings.namespace}:{{spring}}:v3:ledger", "server", "another")
        said(world.start_worker(env=FIXED), "against the topics")
    expected = {"credited": 10, "duplicate": 2, "unmatched": 2}
    for command in (["audit", "spring"], ["dead-letters", "retry"], ["rebuild", "spring"]):
        world.run(*command, env=FIXED)
        outcomes = {name: n for name, n in world.outcomes().items() if name in expected}
        assert (world.total("shown"), world.total("clicks"), outcomes) == (22, 10, expected)


def test_a_recount_gives_a_retried_click_to_its_decision_though_the_id_comes_again():
    def decided(at):
        show = Show(0, 1.0, False, -1, 1000, (), "uniform", False, False, at, 1000, at - 60_000)
        return Published(Decision((show,), 0, at), "a", [("A", None)], [], 0, at)

    def clicks(retried_at):
        click = Feedback(b"a", 0, 0, retried_at, "click", NOON + 10, NOON + 10)
        recount = Recount(Campaign(name="c", generation=1, arms=["A"]), Tally(["A"]), NOON)
        recount.add(None, [decided(NOON), decided(NOON + 2 * HOUR)], [click])
        return recount.tally().totals["clicks"].total()

    assert (clicks(NOON + HOUR), clicks(NOON + 3 * HOUR)) == (1, 0)
