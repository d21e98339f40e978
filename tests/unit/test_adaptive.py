"""The parts of the model, and the first run of some scenarios of `make bench-policies`."""

import numpy as np
import pytest

from adbandit.simulator.play import play_scenario
from adbandit.simulator.scenario import Scenario, load_scenario
from benchmarks.policies import HIGHEST_RATIOS
from schemas.campaign import Campaign
from tests.support.servers import ROOT
from tests.support.tallies import tally_from, tally_of
from worker.core.chances import Scope
from worker.core.delays import DELAY_BINS, delay_bin
from worker.core.table import TOTALS, Table
from worker.model.delay import share_arrived
from worker.model.evidence import modelled_arms
from worker.model.quality import learn_prior
from worker.model.shapes import Shapes
from worker.policies import POLICIES
from worker.policies.adaptive.model import Qualities

HOUR = 3600


def scenario(name):
    return load_scenario(ROOT / "benchmarks/scenarios" / f"{name}.toml")


def chances(tally):
    scope = Scope.of(Campaign(name="spring", generation=1, arms=tally.arms))
    fit = POLICIES["adaptive"].fit(tally, scope)
    return fit(np.ones(len(tally.arms), bool), [()]).probabilities


def rates(tally):
    qualities = Qualities(tally, np.arange(len(tally.arms)))
    return qualities.clicks / qualities.exposure


def lost(name, policy, seed=0):
    return play_scenario(scenario(name), policy, seed).lost[-1]


@pytest.mark.parametrize(
    ("name", "clicks"),
    [("steady", 7650), ("newcomer", 6190), ("fatigue", 15_300), ("tide", 11_473)],
)
def test_an_even_split_loses_what_arithmetic_says(name, clicks):
    assert lost(name, "uniform") == pytest.approx(clicks, rel=0.01)


# `wear` and `capped` are slow variants of `fatigue` and `targeted`, and are left to the benchmark.
@pytest.mark.parametrize("name", [n for n in HIGHEST_RATIOS if n not in ("wear", "capped")])
@pytest.mark.simulation
def test_it_loses_far_less_than_thompson(name):
    # In `targeted`, about one run in twenty stays with the second best ad.
    seeds = range(5 if name == "targeted" else 1)
    losses = [lost(name, "adaptive", seed) for seed in seeds]
    assert np.median(losses) < HIGHEST_RATIOS[name] * lost(name, "thompson")


@pytest.mark.parametrize("name", ["stall", "outage"])
@pytest.mark.simulation
def test_silence_does_not_unseat_the_best_ad(name):
    traffic = scenario(name)
    silence = getattr(traffic, name)
    traffic = traffic.model_copy(update={"ticks": silence.until_tick + 51})
    for seed in range(3):
        so_far = play_scenario(traffic, "adaptive", seed).lost
        # Losing the best ad for just these ticks would cost about a thousand clicks.
        assert so_far[silence.until_tick + 50] - so_far[silence.from_tick] < 200


@pytest.mark.parametrize("policy", ["thompson", "adaptive"])
def test_an_ad_that_only_keen_viewers_may_see_is_judged_among_those(policy):
    traffic = Scenario(
        ticks=60,
        tick_seconds=60,
        impressions_per_tick=1000,
        holdout=0.2,
        arms=[
            {"name": name, "rate": rate} for name, rate in zip("ABC", (0.1, 0.1, 0.06), strict=True)
        ],
        segments=[
            {"name": "members", "hidden": True},
            {
                "name": "guests",
                "share": 4,
                "factor": 0.15,
                "eligible_arms": ["A", "B"],
                "hidden": True,
            },
        ],
    )
    tally = play_scenario(traffic, policy, 0).tally
    shown, clicks = tally.shown_and_clicks()
    assert (clicks / shown).argmax() == 2
    a, b, c = rates(tally)
    assert c / (a + b) * 2 == pytest.approx(0.6, abs=0.15)
    assert chances(tally)[2] < 0.01


def test_ads_too_far_apart_to_be_counted_in_pairs_are_still_compared_fairly():
    # Only the last ads may run on the keen placement, and there the very last is the best.
    arms = [{"name": f"ad-{n}", "rate": 0.02, "from_tick": 99 * (2 < n < 297)} for n in range(300)]
    arms[0]["rate"], arms[-1]["rate"] = 0.04, 0.03
    dull = {"name": "dull", "eligible_arms": ["ad-0", "ad-1", "ad-2"], "hidden": True}
    keen = {
        "name": "keen",
        "factor": 5,
        "eligible_arms": ["ad-0", "ad-298", "ad-299"],
        "hidden": True,
    }
    traffic = Scenario(
        ticks=30, tick_seconds=60, impressions_per_tick=2000, arms=arms, segments=[dull, keen]
    )
    tally = play_scenario(traffic, "uniform", 0).tally
    assert tally.timeline["losses"].any()
    found = rates(tally)
    assert found[0] > found[299] > found[298]


def steady_hours(hours, leader, rival=(100, 2)):
    """Shows and clicks of two ads, for each quarter of these hours."""
    quarters = range(int(hours[0] * HOUR), int(hours[1] * HOUR), HOUR // 4)
    return [[at, arm, 0, *both] for at in quarters for arm, both in enumerate((leader, rival))]


@pytest.mark.parametrize(("clicks", "doubted"), [(400, False), (150, True), (0, False)])
def test_a_fall_casts_doubt_on_the_leader_but_silence_does_not(clicks, doubted):
    rows = steady_hours((0, 5), (10_000, 400)) + steady_hours((5, 6), (10_000, clicks), (0, 0))
    assert (chances(tally_from(rows, now=6 * HOUR))[1] > 0.15) == doubted


def test_an_ads_record_from_before_a_proven_change_is_dropped():
    before, after = ((10_000, 400), (10_000, 200)), ((10_000, 100), (10_000, 200))
    tally = tally_from(steady_hours((0, 9), *before) + steady_hours((9, 10), *after), 10 * HOUR)
    worn, steady = rates(tally)
    assert worn / steady == pytest.approx(0.5, abs=0.1)


def test_a_tide_favours_no_ad():
    rows = steady_hours((0, 6), (9000, 90), (1000, 12)) + steady_hours(
        (6, 12), (9000, 270), (100, 4)
    )
    first, second = rates(tally_from(rows, now=12 * HOUR))
    assert second / first == pytest.approx(1.22, abs=0.06)


def test_a_leader_that_runs_alone_does_not_keep_its_early_luck():
    rows = steady_hours((0, 1), (250, 9), (250, 7)) + steady_hours((1, 6), (2000, 50), (0, 0))
    leader, rival = rates(tally_from(rows, now=6 * HOUR))
    assert 0.025 / 0.028 < leader / rival < 1


def test_a_leader_that_runs_alone_is_not_blamed_for_the_tide():
    rows = steady_hours((0, 2), (2000, 100), (2000, 80))
    for hour in range(2, 12):
        clicks = round(200 * (1 + 0.6 * np.cos(2 * np.pi * (hour - 0.5) / 24)) / 1.6)
        rows += steady_hours((hour, hour + 1), (4000, clicks), (0, 0))
    tally = tally_from(rows, now=12 * HOUR)
    shown, clicks = tally.shown_and_clicks()
    assert (clicks / shown).argmax() == 1
    leader, rival = rates(tally)
    assert leader / rival == pytest.approx(1.25, abs=0.08)


def test_shows_and_clicks_may_be_fractions():
    tally = tally_from(steady_hours((0, 5), (10_000, 401), (999, 21)), now=5 * HOUR)
    whole = rates(tally)

    class Halved(Table):
        def __getitem__(self, name):
            return super().__getitem__(name) / 2 if name in TOTALS else super().__getitem__(name)

    tally.timeline = Halved(tally.timeline.columns)
    assert rates(tally) == pytest.approx(whole, rel=0.05)
    assert chances(tally)[0] > 0.95


def test_a_burst_that_awaits_its_clicks_does_not_erase_an_ads_record():
    rows = [[s, arm, 0, 1000, n] for s in range(5) for arm, n in enumerate((300, 100))]
    tally = tally_from([*rows, [5, 0, 0, 1000, 0], [5, 1, 0, 1000, 100]], now=5.5)
    assert chances(tally)[0] > 0.95


def test_no_ad_is_shut_out():
    assert chances(tally_of([10**8, 10**6], [10**7, 0]))[1] > 1e-4


def test_an_ad_that_joins_late_is_tried_beside_the_leader():
    rows = steady_hours((0, 5), (10_000, 400))
    leader, _, newcomer = chances(tally_from(rows, now=5 * HOUR, arms=list("abc")))
    assert newcomer > 0.4 and leader > 0.1


@pytest.mark.parametrize(("spread", "weakest", "strongest"), [(0.1, 16, 32), (0.8, 1, 3)])
def test_the_prior_is_as_strong_as_the_ads_are_alike(spread, weakest, strongest):
    rng, exposure = np.random.default_rng(0), np.full(200, 2000.0)
    prior = learn_prior(rng.poisson(exposure * 0.02 * rng.lognormal(0, spread, 200)), exposure)
    assert weakest <= prior.clicks <= strongest


def test_each_ads_delays_are_corrected_for_shows_too_young_to_have_had_them():
    rng, ages, means = np.random.default_rng(0), np.arange(5.0, 600, 10), np.array([300, 20])
    delays = rng.exponential(means[:, None, None], (2, len(ages), 2000))
    seen = [
        np.bincount(list(map(delay_bin, 1000 * own[own < ages[:, None]])), minlength=DELAY_BINS)
        for own in delays
    ]
    shares = share_arrived(np.array(seen), ages, np.full((len(ages), 2), 2000.0))
    truth = -np.expm1(-ages[:, None] / means)
    assert shares / shares[-1] == pytest.approx(truth / truth[-1], abs=0.03)


def test_one_click_that_few_shows_could_have_had_does_not_double_the_clicks_to_come():
    delays = np.zeros((1, DELAY_BINS), np.int64)
    delays[0, delay_bin(5000)], delays[0, delay_bin(600_000)] = 200, 1
    young, old = share_arrived(delays, np.array([60.0, 800]), np.array([[10_000.0], [10]]))
    assert young / old > 0.75


def test_the_shortcuts_for_shapes_equal_the_plain_sums():
    rng = np.random.default_rng(0)
    exposure, values, root = rng.random((7, 2)), rng.random((7, 2)), rng.random((7, 7))
    shapes, matrix = Shapes(exposure), root @ root.T
    each = np.array([shapes.sums(np.outer(row, [1, 1])) for row in np.eye(7)]) * values[:, None]
    assert shapes.sums(values) == pytest.approx(each.sum(axis=0))
    plain = np.einsum("tsa,tu,usa->sa", each, matrix, each)
    assert shapes.quadratic_forms(values, matrix[None])[0] == pytest.approx(plain)


def test_the_model_holds_the_paused_ads_shown_last():
    rows = [[2**20 - 2 ** (arm // 10), arm, 0, 1000, 50] for arm in range(100)]
    modelled = set(modelled_arms(tally_from(rows, now=2**20), np.array([98, 99])).tolist())
    assert {*range(30), 98, 99} < modelled and len(modelled) == 34
