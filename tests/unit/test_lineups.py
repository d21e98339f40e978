"""Pausing an ad must neither flatter it nor break what is learned of the others."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from adbandit import Bandit
from adbandit.simulator.play import TRAFFIC, generator, worker_for
from adbandit.simulator.scenario import load_scenario
from adbandit.simulator.traffic import traffic
from schemas import events
from schemas.campaign import Campaign
from tests.support.reports import lift_from, ranking_of
from tests.support.servers import ROOT
from tests.support.tallies import tally_from
from worker.core.chances import Scope
from worker.core.context import Values
from worker.core.periods import DAY_SECONDS
from worker.core.records import read_shows
from worker.core.table import Pairs, Table
from worker.core.tally import Tally
from worker.model.evidence import Evidence, modelled_arms
from worker.model.levels import Levels
from worker.model.quality import compare
from worker.policies.adaptive.audiences import Audiences
from worker.verdict.contest import Contest

NIGHT = 2


def lineup_of(arms, paused):
    return Campaign(name="spring", generation=1, arms=list(arms), paused=list(paused)).lineup


def days_and_nights(day, night, days=60):
    """Each row is an arm, a holdout flag, and its shows and clicks."""
    rows = [
        [half * DAY_SECONDS // 2, NIGHT * (half % 2), *row]
        for half in range(2 * days)
        for row in (night if half % 2 else day)
    ]
    names = "second", "lineup", "arm", "holdout", "shown", "clicks"
    tally = Tally(["A", "B"], read_to=1000 * days * DAY_SECONDS)
    tally.add_rows(Table.of(len(rows), **dict(zip(names, np.array(rows).T, strict=True))))
    return tally.as_of(days * DAY_SECONDS)


def test_each_line_up_of_seven_ads_has_a_number_of_its_own():
    numbers = [lineup_of("ABCDEFG", some) for n in range(8) for some in combinations("ABCDEFG", n)]
    assert numbers[0] == 0 and len(set(numbers)) == 128


def test_pausing_one_more_ad_changes_the_number_which_stays_small():
    arms = list(map(str, range(300)))
    numbers = np.array([lineup_of(arms, arms[:n]) for n in range(300)])
    assert np.diff(numbers).all() and numbers.max() <= 131


def test_only_an_open_decision_beside_a_paused_ad_logs_its_line_up():
    bandit = Bandit(["A", "B", "C"], seed=0)
    [plain] = bandit.decide([{"impression_id": "1"}], at=10)
    bandit.set(paused=["C"])
    asked = [{"impression_id": "2"}, {"impression_id": "3", "eligible_arms": ["A"]}]
    lined_up, restricted = bandit.decide(asked, at=10)
    assert "lineup" not in plain and "lineup" not in restricted
    assert (
        read_shows(events.Decision.model_validate_json(json.dumps(lined_up)))[0].lineup == 1 + 0b011
    )


def test_the_simulator_counts_line_ups():
    scenario = load_scenario(ROOT / "benchmarks/scenarios/newcomer.toml")
    ticks = list(traffic(scenario, generator(0, TRAFFIC)))
    worker = worker_for(scenario, "uniform", 0)
    for tick in (ticks[0], ticks[-1]):
        worker.show(tick, int(tick.times[0]))
    lineups = worker.tally_at(int(ticks[-1].times[-1])).timeline["lineup"]
    assert lineups[0] > 0 and lineups[-1] == 0


@pytest.mark.parametrize("clicks", [60, 45])
def test_an_ad_that_is_paused_at_night_is_compared_by_day_alone(clicks):
    tally = days_and_nights([[0, 0, 1000, 60], [1, 0, 1000, clicks]], [[0, 0, 2000, 40]])
    arms = np.arange(2)
    ranking = ranking_of(tally)
    for rates in (compare(Evidence.of(tally, arms)).qualities, ranking.likely.values):
        assert rates[1] / rates[0] == pytest.approx(clicks / 60, rel=0.01)
    assert Contest(ranking).beaten_by(0)[1] == (clicks < 60)


def test_stats_names_no_winner_among_identical_ads_of_which_one_is_paused_at_night():
    bandit, rng = Bandit(["A", "B"], policy="uniform", seed=0), np.random.default_rng(1)
    for tick in range(80):
        is_day, at = tick % 4 < 2, tick * DAY_SECONDS // 4
        bandit.set(paused=[] if is_day else ["B"])
        asked = [{"impression_id": f"{tick}-{n}"} for n in range(500)]
        bandit.decide(asked, at=at)
        bandit.feedback([e for e in asked if rng.random() < (0.06 if is_day else 0.02)], at=at)
    bandit.set(paused=[])
    stats = bandit.stats(at=20 * DAY_SECONDS)
    a, b = (arm["like_for_like"] for arm in stats["arms"])
    assert stats["winner"] is None and b / a == pytest.approx(1, abs=0.15)


def test_identical_ads_give_no_lift_although_one_is_paused_at_night():
    day = [[0, 0, 8500, 510], [1, 0, 500, 30], [0, 1, 500, 30], [1, 1, 500, 30]]
    value, _, _ = lift_from(days_and_nights(day, [[0, 0, 9000, 180], [0, 1, 1000, 20]]))
    assert value == pytest.approx(0, abs=1e-9)


def test_nothing_is_ranked_if_only_ads_that_are_not_modelled_have_been_judged():
    rows = [[0, 0, 0, 100, 10], *([1000, arm, 0, 100, 10] for arm in range(1, 35))]
    tally = tally_from(rows, now=1001)
    judged = tally.timeline.where(tally.timeline["arm"] == 0)
    assert not ranking_of(replace(tally, timeline=judged), np.array([33, 34])).compared.any()


def test_an_ad_shown_at_second_zero_is_modelled_before_those_never_shown():
    tally = tally_from([[0, 0, 0, 100, 10]], now=5, arms=list(map(str, range(40))))
    assert 0 in modelled_arms(tally, np.array([38, 39]))


def test_an_ad_with_a_rate_of_one_has_finite_weights():
    # One click too many cancels the miss that the made-up clicks bring.
    tally = tally_from([[0, 0, 0, 100, 101]], now=5)
    tally.values = Values([("segment", "x")])
    tally.pairs = Pairs.of(1, value=1, other=1, shown=50, clicks=50)
    scope = Scope.of(Campaign(name="spring", generation=1, arms=tally.arms))
    weights = Audiences(Levels(tally, scope.active, scope.attributes), scope).weights()
    assert weights == pytest.approx(np.ones((1, 2)), abs=0.05)
