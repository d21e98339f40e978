"""Workers with their learners, as processes."""

import re
import signal
from collections import Counter

import numpy as np
import psutil
import pytest

from tests.support.http import get
from tests.support.pipelines import open_pipeline
from tests.support.ports import free_port
from tests.support.waiting import eventually
from tests.support.world import said
from worker.store.plans import publish_trouble, read_plan
from worker.store.presence import Presence


def learner_process(worker):
    def running():
        children = psutil.Process(worker.process.pid).children()
        return [child for child in children if child.nice() > psutil.Process().nice()]

    return eventually(running)[0]


def chance_of_b(world):
    plan = read_plan(world.store, world.definitions.get("spring"))
    return plan(np.ones(len(plan.arms), bool), [()]).probabilities.ravel()[1] if plan else 0


@pytest.fixture
def taught(world):
    """B earns far more than A, although A gets as many clicks."""
    world.create(goal="revenue", policy="uniform")
    world.worker = world.start_worker()
    decisions = world.decide(*range(600))
    for arm, value in (("A", 1), ("B", 50)):
        ids = [d["impression_id"] for d in decisions if d["arm"] == arm][:100]
        world.click(*ids)
        world.click(*ids, type="conversion", value=value)
    world.settle()
    world.campaigns().change("spring", lambda _: {"policy": "adaptive"})
    eventually(lambda: chance_of_b(world) > 0.95)
    return world


def chances_drawn_by(decisions):
    return {each["arm"]: each["probability"] for each in decisions}


def test_a_new_workers_first_decisions_use_the_plan_also_after_an_edit(taught):
    taught.worker.stop()
    taught.campaigns().change("spring", lambda _: {"arms": list("ABC")})
    # No learner runs beside this pipeline, so it has only the plan from before the edit.
    with open_pipeline(taught) as pipeline:
        taught.impress(*range(1000, 1050))
        eventually(lambda: pipeline.work(0.1) or taught.total("shown") == 650)
        pipeline.commit()
    chances = chances_drawn_by(taught.read(taught.topics.decisions)[600:])
    assert chances["B"] > 0.63 and chances["C"] == pytest.approx(1 / 3)


def test_a_learner_that_hangs_or_dies_stops_no_decision_and_is_reported(world):
    world.create()
    worker = world.start_worker("--http-port", port := free_port())
    world.decide("first")
    (learner := learner_process(worker)).send_signal(signal.SIGSTOP)

    def plan_age():
        return float(re.search(r"\nadbandit_plan_age_seconds (.*)", get(port, "/metrics")[1])[1])

    def problems():
        return [each["what"] for each in world.json("stats")["problems"]]

    assert world.decide("second")[0]["arm"]
    eventually(lambda: any("No learner is running" in what for what in problems()))
    assert world.decide("third")[0]["arm"]
    eventually(lambda: plan_age() > 2)
    learner.kill()
    said(worker, "so another starts")
    eventually(lambda: (plan_age(), problems()), equals=(0, []))


def test_stats_names_a_campaign_that_is_not_learning(world):
    publish_trouble(world.store, world.create(), "the fit failed with MemoryError: no room")
    assert "Nothing new is learned for 'spring'" in " ".join(world.run("stats").stdout.split())


def test_a_learner_ends_with_its_worker_and_another_takes_its_campaigns(world):
    campaigns = [world.create(f"c{n}") for n in range(12)]
    doomed, _ = world.start_worker(), world.start_worker()
    eventually(lambda: len(Presence(world.store).read().learners), equals=2)
    learner = learner_process(doomed)
    doomed.process.send_signal(signal.SIGKILL)
    eventually(lambda: not learner.is_running() or learner.status() == psutil.STATUS_ZOMBIE)
    for each in campaigns:
        world.campaigns().change(each.name, lambda _: {"arms": list("ABC")})

    def sizes():
        plans = (read_plan(world.store, each) for each in campaigns)
        return Counter(plan and len(plan.arms) for plan in plans)

    eventually(sizes, equals={3: 12})
