"""Clicks that were dead letters, sent back after their decisions were forgotten."""

import time

import pytest

from tests.support.waiting import eventually
from worker.core.model import Watermarks
from worker.store.decisions import forget_some

FIXED = {"ADBANDIT_FEEDBACK_FIELDS": '{"type": "event"}', "ADBANDIT_CLICK_TYPES": "tap,click"}


def forget_all_that_may_go(world, ahead_ms):
    later = int(time.time() * 1000) + ahead_ms
    checkpoint = world.state().checkpoint
    forget_some(
        world.store, [world.definitions.get("spring")], checkpoint, Watermarks(later, later)
    )


@pytest.mark.long
@pytest.mark.parametrize("rebuild_first", [False, True])
def test_a_click_that_arrived_in_time_counts_once_after_a_late_retry(world, rebuild_first):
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
    world.start_worker(env=FIXED)
    world.settle()
    forget_all_that_may_go(world, 60_000)
    assert (world.state().remembered, world.total("clicks")) == (0, 1)
    world.run("audit", "spring", env=FIXED)
    if rebuild_first:
        world.run("rebuild", "spring", env=FIXED)

    done = world.run("dead-letters", "retry", env=FIXED)
    assert "Sent 12 back" in done.stdout and done.stderr.startswith("1 of those")
    world.settle()
    expected = {"credited": 10, "duplicate": 2, "unmatched": 2}
    for command in (["audit", "spring"], ["dead-letters", "retry"], ["rebuild", "spring"]):
        world.run(*command, env=FIXED)
        outcomes = {name: n for name, n in world.outcomes().items() if name in expected}
        assert (world.total("shown"), world.total("clicks"), outcomes) == (21, 10, expected)
