"""The setting `prove`, which spends traffic until there is a winner or a tie."""

from collections import Counter

import numpy as np
import pytest

from adbandit import Bandit
from tests.support.reports import Visits, printed, report_of
from tests.support.tallies import tally_from

RATES = {"A": 0.02, "B": 0.08, "C": 0.1}


def shares(decisions):
    counts = Counter(each["arm"] for each in decisions)
    return {arm: count / len(decisions) for arm, count in counts.items()}


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_it_tests_the_ads_that_are_not_beaten_and_stops_at_a_winner(policy):
    visits, seen = Visits(RATES, policy=policy, prove=True, tick_seconds=3600), []
    for _ in range(60):
        [report] = visits.play(1, RATES, 500)
        seen.append((report, shares(visits.decisions)))
    first = next(n for n, (report, _) in enumerate(seen) if report["winner"])
    assert all(each["B"] > 0.1 for _, each in seen[:first])
    assert seen[first][1].get("A", 0) < 0.02 and seen[-1][1]["C"] > 0.95
    report = seen[-1][0]
    assert report["winner"] == "C" and not report["proof"]["is_running"]
    lost = sum(arm["shown"] * (0.1 - RATES[arm["arm"]]) for arm in report["arms"])
    assert report["proof"]["cost"] == pytest.approx(lost, rel=0.4)
    assert "Testing has cost about" in printed(report)


@pytest.mark.parametrize("clicks", [24, 25, 26])
def test_the_shows_that_it_still_needs_are_about_right_if_the_rates_hold(clicks):
    def after(hours):
        shows = (0, 700, 70), (1, 300, clicks)
        rows = [[3600 * n, arm, 0, *both] for n in range(hours) for arm, *both in shows]
        return report_of(tally_from(rows, now=3600 * hours), prove=True)

    early = after(8)
    hours = (early["shown"] + early["proof"]["shows_needed"]) / 1000
    assert "A winner or a tie needs about" in printed(early)
    assert after(round(0.75 * hours))["proof"]["is_running"]
    assert not after(round(1.25 * hours))["proof"]["is_running"]


@pytest.mark.parametrize(
    ("rates", "size"),
    [({"A": 0.08, "B": 0.1}, 1000), ({"A": 0.5, "B": 0.5}, 2000)],
    ids=["winner", "tie"],
)
@pytest.mark.simulation
def test_the_shows_that_it_still_needs_are_about_right_in_the_middle_run(rates, size):
    ratios = []
    for seed in range(15):
        visits = Visits(rates, seed, prove=True, tick_seconds=3600)
        report = early = visits.play(5, rates, size)[-1]
        while report["proof"]["is_running"]:
            [report] = visits.play(1, rates, size)
        if report is not early:
            ratios.append(early["proof"]["shows_needed"] / (report["shown"] - early["shown"]))
    assert len(ratios) > 10 and 1 / 2 < np.median(ratios) < 2


def test_equal_ads_end_in_a_tie_and_then_get_no_more_of_its_traffic():
    visits = Visits("AB", prove=True, tick_seconds=3600)
    reports = visits.play(40, {"A": 0.5, "B": 0.5}, 2000)
    assert not any(each["winner"] for each in reports)
    assert reports[-1]["verdict"] == "Tie: A, B, which differ by under 5%, with 95% confidence"
    assert reports[-1]["tie"] == ["A", "B"] and reports[-1]["proof"]["shows_needed"] == 0
    assert not reports[-1]["proof"]["is_running"]


@pytest.mark.parametrize("eligible", [None, ["A", "C"], ["A"]])
def test_the_probability_is_true(eligible):
    visits = Visits(RATES, prove=True, flights={"A": {"min_share": 0.05}}, tick_seconds=3600)
    [*_, report] = visits.play(4, RATES, 500, lambda n: {"segment": "xy"[n % 2]})
    assert report["proof"]["is_running"]
    visits.play(1, RATES, 20_000, lambda n: {"segment": "x", "eligible_arms": eligible})
    logged = {(each["arm"], each["probability"]) for each in visits.decisions}
    assert len(logged) == len(eligible or RATES)
    assert dict(logged) == pytest.approx(shares(visits.decisions), abs=0.012)


def test_it_finds_the_best_ad_overall_although_audiences_differ():
    def rate(decision):
        return {"xA": 0.06, "xB": 0.12, "yA": 0.11, "yB": 0.07}[
            decision["segment"] + decision["arm"]
        ]

    visits = Visits("AB", prove=True, tick_seconds=3600)
    report = visits.play(30, rate, viewer=lambda n: {"segment": "xxy"[n % 3]})[-1]
    assert report["winner"] == "B"
    assert {each["segment"]: each["best"] for each in report["segments"]} == {"x": "B", "y": "A"}
    assert report["proof"]["cost"] > 50


@pytest.mark.parametrize("policy", ["ucb", "kl-ucb"])
def test_it_is_refused_for_a_policy_that_draws_nothing(policy):
    with pytest.raises(ValueError, match=f"prove: {policy} draws nothing at random"):
        Bandit(["A", "B"], policy=policy, prove=True)


@pytest.mark.parametrize("min_share", [0, 0.6])
def test_the_holdouts_agreed_shows_are_a_sample_of_the_policys(min_share):
    flights = {"A": {"min_share": min_share}}
    visits = Visits(RATES, policy="thompson", holdout=0.5, flights=flights)
    visits.play(1, RATES, 300)
    visits.play(1, RATES, 40_000)
    agreed = [each for each in visits.decisions if each.get("agreed")]
    policy = shares([each for each in visits.decisions if not each["holdout"]])
    assert len(agreed) > 3000 and all(each["holdout"] for each in agreed)
    assert dict.fromkeys(policy, 0) | shares(agreed) == pytest.approx(policy, abs=0.025)


def test_no_end_is_promised_while_an_ad_cannot_be_compared():
    def viewer(n):
        return {"eligible_arms": ["B", "C"]}

    report = Visits(RATES, prove=True).play(3, RATES, viewer=viewer)[-1]
    assert report["proof"] == {"is_running": True, "cost": None, "shows_needed": None}
