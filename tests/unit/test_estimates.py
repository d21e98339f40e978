import numpy as np
import pytest
from scipy.stats import binomtest

from adbandit.report import estimates
from adbandit.report.confidence import critical_z
from adbandit.report.lift import lift
from adbandit.report.noise import Noise
from tests.support.tallies import table_of


@pytest.mark.parametrize(("shown", "clicks"), [(10, 0), (10, 10), (1000, 31)])
def test_the_rate_has_wilsons_interval(shown, clicks):
    expected = binomtest(clicks, shown).proportion_ci(method="wilson")
    assert estimates.click_rate(shown, clicks)[1:] == pytest.approx(expected, abs=1e-4)


def lift_of(rows):
    return lift(table_of(rows).summed(), np.zeros(0, int), Noise(of_totals=1))


def test_lift_is_covered_by_its_interval_although_rates_and_holdout_both_change():
    rng = np.random.default_rng(0)
    lifts = [
        lift_of(
            [
                [period, arm, held, shown, rng.binomial(shown, rate * (1.6 if arm else 1))]
                for period, rate, each in ((0, 0.02, 4500), (1, 0.08, 500), (2, 0.2, 0))
                for arm, held, shown in ((1, 0, 10_000), (0, 1, each), (1, 1, each))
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


@pytest.mark.parametrize(("others", "is_narrower"), [(100, True), (4000, False)])
def test_a_targeted_lift_gains_precision_only_where_one_ad_has_nearly_all(others, is_narrower):
    cells = [(0, 0, 4000, 120), (1, 0, others, others // 50), (0, 1, 200, 6), (1, 1, 200, 4)]
    rows = table_of([[period, *cell] for period in range(20) for cell in cells]).summed()
    targeted = lift(rows, np.arange(20), Noise(of_totals=1))
    raw = lift(rows.replace(restricted=np.ones(80, int)), np.arange(20), Noise(of_totals=1))
    assert targeted.value == pytest.approx(raw.value, abs=0.01)
    assert (targeted.high - targeted.low < 0.85 * (raw.high - raw.low)) == is_narrower
