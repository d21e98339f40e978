from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from scipy.stats import binomtest

from adbandit.report import estimates
from schemas.campaign import Campaign
from tests.support.reports import lift_from, ranking_of, report_of
from tests.support.tallies import table_of, tally_from
from worker.core.changes import Changes
from worker.core.model import AGREED, HELD, NO_ARM, UNIT_WEIGHT, Show
from worker.core.tally import Tally
from worker.verdict.confidence import critical_z


@pytest.mark.parametrize(("shown", "clicks"), [(10, 0), (10, 10), (1000, 31)])
def test_the_rate_has_wilsons_interval(shown, clicks):
    expected = binomtest(clicks, shown).proportion_ci(method="wilson")
    assert estimates.click_rate(shown, clicks)[1:] == pytest.approx(expected, abs=1e-4)


def lift_of(rows):
    return lift_from(replace(tally_from(rows, now=20), timeline=table_of(rows).summed()))


def test_lift_is_covered_by_its_interval_although_rates_and_holdout_both_change():
    rng = np.random.default_rng(0)
    lifts = [
        lift_of(
            [
                [period, arm, held, shown, rng.binomial(shown, rate * (1.6 if arm else 1))]
                for period, rate, each in ((0, 0.02, 4500), (1, 0.08, 500), (2, 0.2, 0))
                for arm, held, shown in ((1, 0, 10_000), (0, HELD, each), (1, AGREED, each))
            ]
        )
        for _ in range(400)
    ]
    truth = 1.6 / 1.3 - 1
    assert np.mean([each.value for each in lifts]) == pytest.approx(truth, abs=0.015)
    assert np.mean([each.low < truth < each.high for each in lifts]) >= 0.98
    assert np.mean([each.low > 0 for each in lifts]) > 0.3


def test_an_even_split_has_no_lift_however_much_its_ads_differ():
    rng, claims = np.random.default_rng(0), 0
    for _ in range(200):
        rows = [
            [period, arm, held, shown, rng.binomial(shown, (0.01, 0.5)[arm])]
            for period in range(10)
            for held, total in enumerate((9000, 1000))
            for arm, shown in enumerate(rng.multinomial(total, [0.5, 0.5]))
        ]
        found = lift_of(rows)
        claims += not found.low < 0 < found.high
    assert claims <= 2


def test_a_random_walk_seldom_passes_the_critical_z_at_any_look():
    steps = np.arange(1, 2001)
    scores = np.random.default_rng(0).standard_normal((1000, 2000)).cumsum(axis=1) / np.sqrt(steps)
    assert 0.02 < (abs(scores) > critical_z(1 / steps, 0.5)).any(axis=1).mean() < 0.05
    assert (abs(scores) > 1.96).any(axis=1).mean() > 0.5


def test_the_present_share_leaves_old_traffic_out():
    timeline = table_of([[0, 0, 0, 90_000, 0], [9, 0, 0, 200, 0], [9, 1, 0, 600, 0]])
    assert estimates.present_shares(timeline, np.arange(2), 2).tolist() == [0.25, 0.75]
    assert estimates.present_shares(timeline, np.array([1]), 2).tolist() == [0, 1], "0 is paused"


def test_delay_quantiles():
    assert estimates.delay_quantile(np.array([0, 0, 0, 0, 0, 10]), 0.5) == 5
    assert estimates.delay_quantile(np.zeros(6, int), 0.5) is None


def test_the_policys_agreement_narrows_a_lift_and_does_not_move_it():
    def with_side(side):
        """Each ad gets 3% from the viewers that the policy gives it, and 2% from the others."""
        cells = [(0, 4000, 120), (side, 200, 6), (HELD, 200, 4)]
        return lift_of([[n, arm, *cell] for n in range(20) for arm in (0, 1) for cell in cells])

    raw, agreed = with_side(HELD), with_side(AGREED)
    assert [agreed.value, raw.value] == pytest.approx([0.2, 0.2])
    assert agreed.high - agreed.low < 0.85 * (raw.high - raw.low)


def test_a_holdout_that_lacks_a_dear_ads_rare_orders_proves_no_lift():
    # Both ads earn 0.25 a show. B's share of the holdout has had 3 orders, where 10 were due.
    cells = [(0, 0, 40_000, 500), (1, 0, 20_000, 50), (0, AGREED, 4000, 50), (1, HELD, 4000, 3)]
    changes, campaign = Changes(), Campaign(name="c", generation=1, arms=["A", "B"], goal="revenue")
    for arm, held, shown, orders in cells:
        show = Show(arm, 0.5, held, NO_ARM, UNIT_WEIGHT, (), "adaptive", False, False, 0, 1, 0)
        show = structs.replace(show, conversion_window=1)
        changes.add_shows(show, shown)
        changes.add_basket(show, 1, (20, 100)[arm] * 10**6, orders)
    (tally := Tally(campaign.arms, read_to=10**9)).add(changes)
    lift = report_of(tally.as_of(0), campaign.revised(holdout=0.1))["lift"]
    assert lift["low"] < 0 < lift["value"]


def test_a_range_that_says_nothing_is_not_given():
    assert lift_of([[0, 0, 0, 100, 9], [0, 0, HELD, 100, 2]]) is None


def swinging(seed, size, together=False, seconds=600):
    """Two equal ads with 6,000 clicks each, whose rates are drawn anew for every 200 of both."""
    rng = np.random.default_rng(seed)
    rates = 0.02 * rng.lognormal(0, size, (60, 1 if together else 2)) * np.ones(2)
    rows = [
        [seconds * n, arm, 0, 5000, rng.poisson(5000 * x)] for (n, arm), x in np.ndenumerate(rates)
    ]
    return ranking_of(tally_from(rows, now=60 * seconds))


@pytest.mark.parametrize("seconds", [1, 600, 86_400])
@pytest.mark.parametrize(("size", "together"), [(0, False), (0.2, False), (0.2, True)])
def test_the_ads_own_swings_widen_a_comparison_at_any_speed(size, together, seconds):
    found = [swinging(seed, size, together, seconds) for seed in range(20)]
    true = 2 / 6000 + 2 * size**2 / 60 * (not together)
    # Neighbouring kinds of swing differ by a factor of up to two.
    measured = np.median([each.likely.variances.sum() for each in found])
    assert 0.8 < measured / true < (2 if size else 1.1)
    assert all((each.cautious.variances > 0.99 * each.likely.variances).all() for each in found)


@pytest.mark.parametrize("first_hour", [0, 7, 15])
def test_a_daily_tide_costs_a_claim_nothing_whenever_the_campaign_began(first_hour):
    def claim_variance(amplitude):
        hours = range(first_hour, first_hour + 168)
        rows = [
            [3600 * hour, arm, 0, 5000, round(100 * (1 + amplitude * np.sin(hour * np.pi / 12)))]
            for hour in hours
            for arm in (0, 1)
        ]
        tally = tally_from(rows, now=3600 * hours.stop)
        return ranking_of(tally).cautious.variances.sum()

    assert claim_variance(0.3) == pytest.approx(claim_variance(0), rel=0.02)
