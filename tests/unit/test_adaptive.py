"""Seeded, short versions of `make bench-policies`, with bounds that leave room for luck."""

import numpy as np
import pytest

from adbandit.report.campaign import chances_of_best, winner_of
from adbandit.simulator import play
from adbandit.simulator.play import play_scenario
from adbandit.simulator.scenario import Scenario, load_scenario
from tests.support.servers import ROOT
from tests.support.tallies import tally_from, tally_of
from worker.core.tally import DELAY_BINS, delay_bin
from worker.policies import POLICIES
from worker.policies.adaptive import model
from worker.policies.adaptive.delay import share_arrived


def scenario(name):
    return load_scenario(ROOT / "benchmarks/scenarios" / f"{name}.toml")


def chances(tally):
    return POLICIES["adaptive"].fit(tally, np.arange(2))(np.ones(2, bool), 0, 1)


def lost(name, policy, runs=4, **options):
    runs = [play_scenario(scenario(name), policy, seed, **options) for seed in range(runs)]
    return np.mean([run.lost[-1] for run in runs])


@pytest.mark.parametrize(
    ("name", "clicks"),
    [("steady", 7650), ("newcomer", 6190), ("fatigue", 15_300), ("tide", 11_473)],
)
def test_an_even_split_loses_what_arithmetic_says(name, clicks):
    assert lost(name, "uniform", runs=1) == pytest.approx(clicks, rel=0.01)


@pytest.mark.parametrize(
    ("name", "ratio"),
    [("delayed", 0.6), ("newcomer", 0.25), ("fatigue", 0.15), ("tide", 0.5), ("wear", 0.3)],
)
def test_it_loses_far_less_than_thompson(name, ratio):
    assert lost(name, "adaptive") < ratio * lost(name, "thompson")


EXPLORES_IN_SILENCE = pytest.mark.xfail(strict=True, reason="see the weak spots in policies.md")


@pytest.mark.parametrize("in_bursts", [True, pytest.param(False, marks=EXPLORES_IN_SILENCE)])
def test_a_stall_and_a_flood_do_not_unseat_the_best_ad(in_bursts, monkeypatch):
    show = play._Worker.show

    def at_the_start_of_the_tick(worker, times, segment):
        times -= times % 10_000
        return show(worker, times, segment)

    if in_bursts:
        monkeypatch.setattr(play._Worker, "show", at_the_start_of_the_tick)
    stall = scenario("stall")
    for seed in range(4):
        so_far = play_scenario(stall, "adaptive", seed).lost
        # Losing the best ad for just these 150 ticks would cost over 1,300 clicks.
        assert so_far[stall.stall.until_tick + 50] - so_far[stall.stall.from_tick] < 200


def test_segments_win_where_tastes_differ_and_cost_little_where_they_do_not():
    assert lost("tastes", "adaptive") < 0.3 * lost("tastes", "adaptive", segmented=False)
    assert lost("same-tastes", "adaptive") < lost("same-tastes", "adaptive", segmented=False) + 200


@pytest.mark.parametrize(("seconds_later", "doubted"), [(0.3, False), (5, True)])
def test_silence_casts_doubt_on_the_leader_only_once_quick_clicks_could_be_in(
    seconds_later, doubted
):
    rows = [[0, 1, 0, 0, 1000, 20], *([second, 0, 0, 0, 3000, 300] for second in range(5))]
    tally = tally_from([*rows, [5, 0, 0, 0, 3000, 0]], now=5 + seconds_later)
    assert (chances(tally)[0] < 0.95) == doubted


def test_a_burst_that_awaits_its_clicks_does_not_erase_an_ads_record():
    rows = [[s, arm, 0, 0, 1000, n] for s in range(5) for arm, n in enumerate((300, 100))]
    tally = tally_from([*rows, [5, 0, 0, 0, 1000, 0], [5, 1, 0, 0, 1000, 100]], now=5.5)
    assert chances(tally)[0] > 0.95


def test_no_ad_is_shut_out():
    assert chances(tally_of([10**8, 10**6], [10**7, 0]))[1] > 1e-4


def test_delays_are_corrected_for_shows_too_young_to_have_had_them():
    rng = np.random.default_rng(0)
    ages = np.arange(5.0, 600, 10)
    delays = rng.exponential(300, (len(ages), 2000))
    seen = np.bincount(
        list(map(delay_bin, 1000 * delays[delays < ages[:, None]])), minlength=DELAY_BINS
    )
    shares = share_arrived(seen, ages, np.full(len(ages), 2000.0))
    truth = -np.expm1(-ages / 300)
    assert shares / shares[-1] == pytest.approx(truth / truth[-1], abs=0.03)


@pytest.mark.parametrize("arms", [2, 5])
def test_identical_ads_seldom_get_a_winner(arms):
    same = [{"name": str(number), "rate": 0.03} for number in range(arms)]
    traffic = Scenario(ticks=50, tick_seconds=60, impressions_per_tick=1000, arms=same)
    ends = [play_scenario(traffic, "adaptive", seed).tally for seed in range(200)]
    claims = [winner_of(chances_of_best(end, [True] * arms)) is not None for end in ends]
    assert np.mean(claims) <= 0.05


def test_a_clearly_better_ad_is_called_the_winner():
    assert winner_of(chances_of_best(tally_of([5000, 5000], [100, 200]), [True, True])) == 1


def test_the_model_holds_the_paused_ads_shown_last_but_delays_go_by_all_shows(monkeypatch):
    rows = [[2**20 - 2 ** (arm // 10), arm, 0, 0, 1000, 50] for arm in range(100)]
    tally, active, expected = tally_from(rows, now=2**20), np.array([98, 99]), []
    modelled = set(model._modelled_arms(tally, active).tolist())
    assert {*range(30), 98, 99} < modelled and len(modelled) == 34
    monkeypatch.setattr(
        model, "share_arrived", lambda *a: expected.append(a[2].sum()) or share_arrived(*a)
    )
    model.Model(tally, active)
    assert expected == [pytest.approx(5000, rel=0.01)]
