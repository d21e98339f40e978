"""A replay uses only evenly drawn rows, and a policy learns only from those that it matched."""

import numpy as np
import pytest

from adbandit.evaluate.reader import LogOptions
from adbandit.simulator.loading import load
from adbandit.simulator.replay import results
from schemas.errors import UserError
from tests.support.logs import drawn, shuffled, times, written

EVEN, RATES = [1 / 3] * 3, [0.1, 0.2, 0.6]
HALVES = (np.arange(3000) < 1500)[:, None]
ODD = (np.arange(3000) % 2)[:, None]


@pytest.fixture
def loaded(tmp_path):
    def run(columns, goal=None, segmented=True, batch=150, split=()):
        options = LogOptions(goal=goal, split=split)
        return load(written(tmp_path, columns), batch, segmented, options, print)

    return run


def played(replay, policy, runs=1):
    return results(replay, [replay.play(policy, seed) for seed in range(runs)])


def without_probabilities(log):
    return {name: cells for name, cells in log.items() if name != "probability"}


@pytest.mark.parametrize("policy", ["adaptive", "thompson", "ucb", "kl-ucb", "uniform"])
def test_a_policy_uses_one_row_in_three_and_learns_from_it(loaded, policy):
    found = played(loaded(drawn(EVEN, RATES, 3000)), policy)
    assert found["rows_used"] == pytest.approx(1000, abs=80)
    truth = np.average(RATES, weights=list(found["shown"].values()))
    assert found["low"] < truth < found["high"]
    assert truth == pytest.approx(0.3, abs=0.02) if policy == "uniform" else truth > 0.5


def test_rejected_rows_teach_nothing(loaded):
    replay = loaded(drawn(EVEN, RATES, 1500), batch=30)
    used = replay.play("thompson", 0)
    rejected = np.setdiff1d(np.arange(1500), used)
    replay.log.rewards[rejected] = replay.log.clicked[rejected] = 1
    assert replay.play("thompson", 0).tolist() == used.tolist()


def test_the_policy_is_told_the_context(loaded):
    log = drawn([0.5, 0.5], np.where(ODD, [0.5, 0.1], [0.1, 0.5]), 3000) | {"device": ODD[:, 0]}
    assert played(loaded(log), "adaptive")["value"] > 0.42
    assert played(loaded(log, segmented=False), "adaptive")["value"] < 0.35


def test_a_policy_can_go_for_revenue(loaded):
    log = drawn([0.5, 0.5], [0.2, 0.5], 3000)
    log["revenue"] = np.multiply(log["clicked"], [100 if arm == "A" else 5 for arm in log["arm"]])
    by_revenue, by_clicks = (played(loaded(log, g), "adaptive") for g in ("revenue", "clicks"))
    assert by_revenue["shown"]["A"] > 3 * by_revenue["shown"]["B"]
    assert by_clicks["shown"]["B"] > 3 * by_clicks["shown"]["A"]


def test_rows_with_few_eligible_ads_do_not_count_more_often(loaded):
    log = drawn(np.where(ODD, [1, 0, 0], EVEN), np.where(ODD, [1] * 3, 0), 3000)
    replay = loaded(log | {"eligible": ["A" if odd else "A|B|C" for odd in ODD]})
    assert played(replay, "uniform", runs=3)["value"] == pytest.approx(0.5, abs=0.03)


def test_more_runs_do_not_narrow_the_interval_below_what_the_log_allows(loaded):
    found = played(loaded(drawn(EVEN, [0.3] * 3, 600), batch=600), "uniform", runs=50)
    assert found["high"] - found["low"] > 2 * 1.96 * np.sqrt(0.3 * 0.7 / 600) * 0.95


def test_of_a_bandits_log_only_the_holdout_is_replayed(loaded):
    log = drawn(np.where(ODD, EVEN, [0.1, 0.1, 0.8]), RATES, 3000)
    with pytest.raises(UserError, match=r"not randomised evenly.* probability of 0\.1, "):
        loaded(log)
    replay = loaded(log | {"holdout": ODD[:, 0]})
    assert (replay.rows, len(replay.log)) == (3000, 1500)


@pytest.mark.parametrize("seed", range(10))
def test_an_even_log_needs_no_probabilities(loaded, seed):
    log = without_probabilities(drawn(EVEN, RATES, 3000, seed)) | {"device": ODD[:, 0]}
    assert len(loaded(log).log) == 3000


@pytest.mark.parametrize(
    ("chances", "message"),
    [
        ([0.44, 0.56], r"replayed: '.' was shown 1,\d+ times, where .* about 1,500"),
        (np.where(HALVES, [0.6, 0.4], [0.4, 0.6]), "of 2 by time"),
        (np.eye(2)[np.arange(3000) // 30 % 2], "of 100 by time"),
        (np.where(ODD, [0.6, 0.4], [0.4, 0.6]), "where device is"),
    ],
)
def test_counts_must_be_even_in_all_over_time_and_across_audiences(loaded, chances, message):
    log = without_probabilities(drawn(chances, [0.1, 0.2], 3000))
    with pytest.raises(UserError, match=message):
        loaded(shuffled(log | {"device": ODD[:, 0], "time": times(3000)}))


def test_under_a_stated_split_the_commoner_ad_does_not_count_more_often(loaded):
    log = without_probabilities(drawn([0.8, 0.2], [0.1, 0.5], 6000, seed=9))
    with pytest.raises(UserError, match=r"state it, as in --split A=[78]\d.*,B=[12]\d"):
        loaded(log)
    found = played(loaded(log, split=["A=80,B=20"]), "uniform", runs=3)
    assert found["value"] == pytest.approx(0.3, abs=0.02)
    assert list(found["shown"].values()) == pytest.approx([600, 600], abs=50)


def test_even_probabilities_cannot_hide_counts_that_are_far_off(loaded):
    with pytest.raises(UserError, match="probabilities cannot be right"):
        loaded(drawn([0.2, 0.8], [0.1, 0.2], 1000) | {"probability": [0.5] * 1000})
