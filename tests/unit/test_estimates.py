import numpy as np
import pytest
from scipy.stats import binomtest

from adbandit.report import estimates
from tests.support.tallies import table_of


@pytest.mark.parametrize(("shown", "clicks"), [(10, 0), (10, 10), (1000, 31)])
def test_the_rate_has_wilsons_interval(shown, clicks):
    expected = binomtest(clicks, shown).proportion_ci(method="wilson")
    assert estimates.click_rate(shown, clicks)[1:] == pytest.approx(expected, abs=1e-4)


def test_lift_is_covered_by_its_interval_although_rates_and_holdout_both_change():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        rows = [
            [period, 0, 0, held, shown, rng.binomial(shown, rate * (1 if held else 1.3))]
            for period, rate, held_shown in ((0, 0.02, 9000), (1, 0.08, 1000), (2, 0.2, 0))
            for held, shown in ((0, 10_000), (1, held_shown))
        ]
        lift = estimates.lift(table_of(rows))
        covered += lift.low < 0.3 < lift.high
    assert 0.92 < covered / 400 < 0.98


def test_the_present_share_leaves_old_traffic_out():
    timeline = table_of([[0, 0, 0, 0, 90_000, 0], [9, 0, 0, 0, 200, 0], [9, 1, 0, 0, 600, 0]])
    assert estimates.present_shares(timeline, 2).tolist() == [0.25, 0.75]


def test_delay_quantiles():
    assert estimates.delay_quantile(np.array([0, 0, 0, 0, 0, 10]), 0.5) == 5
    assert estimates.delay_quantile(np.zeros(6, int), 0.5) is None
