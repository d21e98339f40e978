"""Claims in Redis, and `prove` in a worker."""

import random
from itertools import count

from tests.support.waiting import eventually
from worker.core.claims import NO_CLAIMS, Claims
from worker.core.model import AGREED
from worker.store.claims import keep_claims
from worker.store.states import read_states

RATES = {"A": 0.05, "B": 0.6}


def visits(world):
    """Each step plays 400 viewers, and gives their decisions."""
    rng = random.Random(0)
    for step in count():
        decisions = world.decide(*(f"{step}-{n}" for n in range(400)))
        world.click_at_rates(decisions, RATES, rng)
        world.settle()
        yield decisions


def test_a_worker_proves_a_winner_with_nobody_looking_and_then_stops_spending(world):
    world.layout()
    created = world.json("campaign", "create", "spring", "--arm", "A", "--arm", "B", "--prove")
    assert created["prove"] and "prove" in world.run("campaign", "show", "spring").stdout
    worker, steps = world.start_worker(), visits(world)
    eventually(lambda: next(steps) and world.state().tally.claims.winner, equals=1)
    since = world.json("stats", "spring")["winner_since"]

    worker.stop()
    world.run("rebuild", "spring")
    world.start_worker()
    eventually(lambda: sum(each["arm"] == "A" for each in next(steps)) < 20)
    report = world.json("stats", "spring")
    assert (report["winner"], report["winner_since"]) == ("B", since)
    assert not world.json("campaign", "set", "spring", "--no-prove")["prove"]


def test_what_stats_has_said_stays_and_agreement_survives_a_recount(world):
    world.create(holdout=0.3)
    world.start_worker()
    steps = visits(world)
    eventually(lambda: next(steps) and world.json("stats", "spring")["winner"], equals="B")
    assert world.state().tally.claims.winner == 1

    held = [each for each in world.read(world.topics.decisions) if each["holdout"]]
    timeline = world.state().as_last_written().timeline
    agreed = timeline.where(timeline["holdout"] == AGREED)
    assert (
        agreed["shown"].sum() == sum("agreed" in each for each in held) and agreed["clicks"].any()
    )
    assert world.json("stats", "spring")["holdout_shown"] == len(held)
    world.run("audit", "spring")


def test_claims_from_an_old_reading_are_not_stored(world):
    campaign = world.create()
    first, second = (Claims(beaten_by={1 - n: n}, winner=n, winner_since=5) for n in (0, 1))
    keep_claims(world.store, campaign, NO_CLAIMS, first)
    keep_claims(world.store, campaign, NO_CLAIMS, second)
    assert world.state().tally.claims == first

    [older] = read_states(world.store, [campaign.model_copy(update={"arms": ["A"]})])
    assert older.tally.claims == NO_CLAIMS

    world.run("campaign", "delete", "spring", "--yes")
    keep_claims(world.store, campaign, NO_CLAIMS, second)
    assert not [key for key in world.redis_keys() if "{spring}" in key]
    world.create()
    assert world.state().tally.claims == NO_CLAIMS
