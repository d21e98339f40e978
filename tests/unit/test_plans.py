"""Plans: stored, drawn from after an edit, and made for campaigns with many paused ads."""

import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from schemas.campaign import Campaign
from tests.support.aged import aged_tally, attributes_of
from tests.support.draws import first_picks, fitted_sampler, impression
from tests.support.tallies import tally_of
from worker.core.chances import Scope
from worker.core.context import Values
from worker.core.odds import OddsTable
from worker.core.sampler import Sampler
from worker.core.table import Pairs
from worker.learner.learner import share_of
from worker.policies import fit_policy
from worker.store.plans import pack_plan, unpack_plan

NOW = 1_800_000_000
VIEWERS = [(), (("segment", "s-1"),), (("a0", "v1"), ("a1", "v2")), (("a0", "never seen"),)]


def campaign_of(arms="ABCD", **terms):
    return Campaign(name="spring", generation=1, arms=list(arms), **terms)


def plan_of(campaign, tally, now_ms=100_000):
    return fit_policy(Scope.of(campaign), tally, now_ms)


def chances(plan, campaign, eligible=None, viewer=()):
    eligible = np.array([eligible or [True] * len(campaign.active)], bool)
    return plan.for_campaign(campaign)(eligible, [viewer]).probabilities[0].tolist()


@pytest.mark.parametrize(
    "terms",
    [{}, {"context": attributes_of(2)}, {"prove": True}, {"policy": "thompson"}],
    ids=str,
)
def test_a_stored_plan_gives_the_same_chances(terms):
    campaign = campaign_of(**terms)
    tally = aged_tally(campaign.arms, NOW, 3, 600, attributes=len(campaign.context))
    plan = plan_of(campaign, tally, 1000 * NOW)
    stored = unpack_plan(pack_plan(plan))
    for viewer in VIEWERS:
        for eligible in (None, [1, 0, 1, 1]):
            before = chances(plan, campaign, eligible, viewer)
            assert chances(stored, campaign, eligible, viewer) == pytest.approx(before, rel=1e-12)
            assert sum(before) == pytest.approx(1)


def test_drawing_from_a_plan_needs_no_scipy():
    program = "import sys, worker.core.sampler, worker.store.plans; exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture(params=["adaptive", "thompson"])
def b_then_c(request):
    campaign = campaign_of(policy=request.param)
    return campaign, plan_of(campaign, tally_of([5000] * 4, [50, 900, 500, 50]))


def test_when_the_best_ad_is_paused_the_second_takes_over(b_then_c):
    campaign, plan = b_then_c
    assert chances(plan, campaign)[1] > 0.95
    assert chances(plan, campaign.revised(paused=["B"]))[1] > 0.95


def test_a_new_ad_gets_an_even_share_and_the_rest_keep_what_was_learned(b_then_c):
    campaign, plan = b_then_c
    edited = campaign.revised(arms=list("ABCDE"))
    assert chances(plan, edited) == pytest.approx([0, 0.8, 0, 0, 0.2], abs=0.02)
    assert chances(plan, edited, [0, 0, 0, 0, 1]) == [0, 0, 0, 0, 1]
    assert chances(plan, edited.revised(arms=list("ABCDEF"), paused=list("ABCD"))) == [0.5, 0.5]


def test_a_campaign_that_has_become_uniform_takes_nothing_from_its_old_plan(b_then_c):
    campaign, plan = b_then_c
    assert chances(plan, campaign.revised(policy="uniform")) == pytest.approx([0.25] * 4)


def test_a_plan_tells_viewers_apart_also_after_an_edit():
    campaign = campaign_of("01", context={"device": "category"})
    cells = {"arm": [0, 0, 1, 1], "value": [1, 2, 1, 2], "other": [1, 2, 1, 2]}
    tally = replace(
        tally_of([2000, 2000], [500, 500]),
        values=Values([("device", "tv"), ("device", "phone")]),
        recent_pairs=[Pairs.of(4, **cells, shown=1000, clicks=[450, 50, 50, 450])],
    )
    plan = unpack_plan(pack_plan(plan_of(campaign, tally)))
    for running in (campaign, campaign.revised(arms=list("012"))):
        for best, device in enumerate(["tv", "phone"]):
            assert chances(plan, running, viewer=(("device", device),))[best] > 0.63


def traced(work):
    """What it returns, the bytes that it leaves allocated, and the most that it has at once."""
    tracemalloc.start()
    try:
        return work(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_a_batch_finds_every_segments_chances_ready_and_they_take_little_room(monkeypatch):
    campaign = campaign_of(map(str, range(10)), holdout=0.1)
    tally = aged_tally(campaign.arms, NOW, seconds=60)
    packed = pack_plan(plan_of(campaign, tally, 1000 * NOW))
    sampler = Sampler(campaign, np.random.default_rng(0))
    assert traced(lambda: sampler.use(unpack_plan(packed)))[1] < 300_000
    monkeypatch.setattr(OddsTable, "_work_out", None)
    visits = [impression(label, segment=label) for _, label in tally.values.names]
    assert len(sampler.propose(visits)) == 64


@pytest.mark.parametrize("policy", ["adaptive", "thompson", "ucb", "uniform"])
def test_paused_ads_take_next_to_no_memory(policy):
    arms = list(map(str, range(2000)))
    campaign = campaign_of(arms, paused=arms[:-10], policy=policy)
    tally = aged_tally(arms, NOW, segments=2, seconds=300)
    visits = [impression(eligible_arms=arms[-12:-5], segment="s-0")] * 200

    picks, _, most = traced(
        lambda: first_picks(fitted_sampler(campaign, tally, 1000 * NOW), visits)
    )
    assert {pick.arm for pick in picks} <= set(range(1990, 1995))
    assert most < 2_000_000


def test_each_campaign_has_one_learner_and_only_those_of_one_that_leaves_move():
    names = list(map(str, range(300)))
    before = {learner: share_of(learner, "abc", names) for learner in "abc"}
    assert sorted(name for share in before.values() for name in share) == sorted(names)
    assert min(map(len, before.values())) > 75
    assert all(set(before[each]) < set(share_of(each, "ab", names)) for each in "ab")
    assert share_of("c", "ab", names) == []
