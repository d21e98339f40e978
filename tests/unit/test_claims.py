"""Verdicts arrive, stay until they are contradicted, and agree with the counts."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta

from adbandit.report.sentences import findings, lift_in_words
from tests.support.reports import Visits, covers, printed, report_of
from tests.support.tallies import tally_from, tally_of
from worker.core.claims import Claims, Lift

FAR_APART = {"A": 0.03, "B": 0.05, "C": 0.07, "D": 0.2}


def won(**terms):
    """A campaign that has named D."""
    visits = Visits(FAR_APART, tick_seconds=2, **terms)
    reports = visits.play(20, FAR_APART, 800)
    assert reports[-1]["winner"] == "D"
    return visits, reports


@pytest.mark.parametrize("terms", [{}, {"holdout": 0.1}, {"prove": True}])
def test_a_winner_and_a_gain_stay_at_every_age(terms):
    visits, reports = won(**terms)
    reports += visits.play(40, FAR_APART, 200)
    visits.now += 30 * 86_400
    reports += visits.play(3, FAR_APART, 200)
    since = [each for each in reports if each["winner"]]
    assert since == reports[-len(since) :]
    assert {(each["winner"], each["winner_since"], each["most_to_gain"]) for each in since} == {
        ("D", since[0]["winner_since"], 0)
    }
    is_proven = [bool(each["lift"] and each["lift"]["low"] > 0) for each in reports]
    assert is_proven == sorted(is_proven) and is_proven[19]


def test_a_winner_stays_although_the_counts_no_longer_prove_it():
    tally = tally_of([20_000, 20_000], [1030, 1000])
    assert report_of(tally)["winner"] is None
    claims = Claims(beaten_by={1: 0}, winner=0, winner_since=60)
    report = report_of(replace(tally, claims=claims))
    assert (report["winner"], report["winner_since"]) == ("0", "1970-01-01T00:01:00.000Z")


@pytest.mark.parametrize("terms", [{}, {"prove": True}, {"policy": "uniform"}])
@pytest.mark.parametrize(
    ("shown", "clicks"), [(200, [20, 100]), (12_000, [240, 480]), (50_000, [1200, 1500])]
)
def test_a_clear_gap_wins_in_one_wave(shown, clicks, terms):
    assert report_of(tally_of([shown] * 2, clicks), **terms)["winner"] == "1"


def test_a_winner_that_wears_out_is_withdrawn_with_the_reason():
    visits, _ = won(holdout=0.2)
    report = visits.play(40, FAR_APART | {"C": 0.15, "D": 0.02}, 800)[-1]
    assert report["winner"] == "C" and report["winner_withdrawn"]["arm"] == "D"
    assert report["winner_withdrawn"]["reason"].endswith(" did better")
    assert "Withdrawn: D was the winner until 2026-" in printed(report)


def test_a_new_ad_must_be_beaten_too():
    visits, reports = won(prove=True)
    visits.bandit.set(arms=[*FAR_APART, "E"])
    challenged = visits.stats()
    assert (challenged["winner"], challenged["leader"]) == (None, "D")
    assert challenged["winner_withdrawn"]["reason"] == "it had yet to beat E"
    again = visits.play(10, FAR_APART | {"E": 0.05}, 800)[-1]
    assert (again["winner"], again["winner_withdrawn"]) == ("D", None)
    assert again["winner_since"] > reports[-1]["winner_since"]


def test_pausing_the_losers_keeps_the_winner_and_pausing_the_winner_withdraws_it():
    visits, _ = won()
    visits.bandit.set(paused=["A", "B", "C"])
    assert visits.stats()["winner"] == "D"
    visits.bandit.set(paused=["D"])
    report = visits.stats()
    assert report["winner"] != "D" and report["winner_withdrawn"]["reason"] == "it stopped running"


def test_claims_lapse_with_the_goal():
    visits, _ = won()
    visits.bandit.set(goal="revenue")
    report = visits.stats()
    assert (report["winner"], report["lift"], report["winner_withdrawn"]) == (None, None, None)


@pytest.mark.parametrize("arm", ["A", "D"])
def test_one_slow_click_erases_nothing(arm):
    visits = Visits(FAR_APART, tick_seconds=10, holdout=0.1)
    rates = FAR_APART | {"A": 0}
    visits.play(1, dict.fromkeys(FAR_APART, 0), 40)
    slow = next(each["impression_id"] for each in visits.decisions if each["arm"] == arm)
    before = visits.play(20, rates)[-1]
    visits.bandit.feedback([{"impression_id": slow}], at=visits.now)
    after = visits.stats()
    assert after["clicks"] == before["clicks"] + 1 and after["judged_shown"] == after["shown"]
    assert after["winner"] == "D" and after["lift"] == pytest.approx(before["lift"], rel=0.1)


def with_holdout(policy_clicks, shown, proven):
    rows = [[0, 0, 0, shown, policy_clicks], [0, 0, 1, shown // 2, shown // 20]]
    tally = tally_from([*rows, [0, 1, 1, shown // 2, shown // 20]], now=100)
    return report_of(replace(tally, claims=Claims(lift=proven)), holdout=0.5)


def test_a_proven_gain_stays_until_a_surer_figure_is_lower():
    proven = Lift(0.2, 0.02, 0.4, earned=1200, is_from_holdout=True)
    slipped, vague, surer = (
        with_holdout(clicks, shown, proven)
        for clicks, shown in ((1080, 10_000), (190, 2000), (9900, 100_000))
    )
    assert slipped["lift"]["low"] == 0.02 and slipped["lift"]["value"] == pytest.approx(0.08)
    assert vague["lift"] == {"value": 0.2, "low": 0.02, "high": 0.4}
    assert surer["lift"]["low"] < 0 and surer["lift_withdrawn_at"]
    assert any(line.startswith("Withdrawn: a gain") for line in findings(surer))


@pytest.mark.parametrize("seconds", [0, 1, 600, 86_400])
def test_on_steady_traffic_chances_and_ranges_are_near_betas_at_any_speed(seconds):
    rng, rates = np.random.default_rng(0), [0.27, 0.22, 0.25]
    shows = [[100, 60, 60]] * 5 + [[400, 2, 4]] * 20
    rows = [
        [n * seconds, arm, 0, shown, rng.binomial(shown, rates[arm])]
        for n, each in enumerate(shows)
        for arm, shown in enumerate(each)
    ]
    arms = report_of(tally_from(rows, now=25 * seconds))["arms"]
    betas = [beta(1 + arm["clicks"], 1 + arm["shown"] - arm["clicks"]) for arm in arms]
    best = np.argmax([each.rvs(20_000, random_state=rng) for each in betas], axis=0)
    for n, (arm, posterior) in enumerate(zip(arms, betas, strict=True)):
        ends = arm["like_for_like_low"], arm["like_for_like_high"]
        assert ends == pytest.approx(posterior.interval(0.95), abs=0.6 * posterior.std())
        assert arm["chance_best"] == pytest.approx(np.mean(best == n), abs=0.06)


def test_a_tide_is_no_noise():
    def chance(amplitude):
        tide = 1 + amplitude * np.sin(np.arange(168) * np.pi / 12)
        rows = [
            [3600 * hour, arm, 0, 5000, round(level * clicks)]
            for hour, level in enumerate(tide)
            for arm, clicks in enumerate((100, 103))
        ]
        arm = report_of(tally_from(rows, now=168 * 3600))["arms"][0]
        return arm["chance_best"]

    assert chance(0.5) == pytest.approx(chance(0), abs=0.002) and chance(0) < 0.01


@pytest.mark.parametrize(("best", "least_proven"), [(0.06, 4), (0.08, 9)])
@pytest.mark.simulation
def test_a_default_campaign_states_its_gain_and_what_is_left(best, least_proven):
    rates = {"A": 0.028, "B": 0.03, "C": 0.032, "D": 0.034, "E": best}
    proven = held = 0
    for seed in range(10):
        report = Visits(rates, seed, tick_seconds=3600).play(40, rates, 500)[-1]
        earned = sum(arm["shown"] * rates[arm["arm"]] for arm in report["arms"]) / report["shown"]
        lift, true = report["lift"], earned / np.mean([*rates.values()]) - 1
        proven, held = proven + (lift["low"] > 0), held + (lift["low"] < true < lift["high"])
        assert report["holdout_shown"] == 0 and report["lift_source"] == "model"
        assert max(rates.values()) <= rates[report["leader"]] * (1 + report["most_to_gain"])
        assert ("has earned" in report["summary"]) == (lift["low"] > 0)
    assert proven >= least_proven and held >= 9


def test_a_gain_is_not_guessed_where_it_is_unknown_what_else_could_have_been_shown():
    def viewer(n):
        return {"eligible_arms": [*FAR_APART][n % 2 :][:3]}

    report = Visits(FAR_APART).play(5, FAR_APART, viewer=viewer)[-1]
    assert (report["lift"], report["lift_obstacle"]) == (None, "eligible_lists")
    assert lift_in_words(report)[2].endswith("since most impressions have eligible lists")


def test_the_gain_is_over_the_ads_that_ran_at_each_time():
    visits = Visits("AB", policy="thompson", tick_seconds=86_400)
    rates = {"A": 0.3, "B": 0.1, "C": 0.02}
    visits.play(10, rates)
    visits.bandit.set(arms=[*rates])
    report = visits.play(10, rates)[-1]
    true = report["clicks"] / (10_000 * 0.2 + 10_000 * 0.14) - 1
    assert report["lift"]["value"] == pytest.approx(true, abs=0.12)


def test_the_leader_is_not_the_least_known_ad():
    report = report_of(tally_of([20_000] * 8 + [1], [1000] * 7 + [1005, 0]))
    assert max(report["arms"], key=lambda arm: arm["chance_best"])["arm"] == "8"
    assert report["leader"] == "7"


def test_nothing_is_named_from_no_clicks():
    visits = Visits("ABC")

    def viewer(n):
        return {"segment": "xy"[n % 2], "slots": 2}

    report = visits.play(2, dict.fromkeys("ABC", 0), viewer=viewer)[-1]
    assert [each["best"] for each in report["segments"]] == [None, None]
    assert [each["worth"] for each in report["positions"]] == [None, None]
    assert (report["leader"], report["most_to_gain"], report["lift"]) == (None, None, None)
    assert "Worth" not in printed(report)

    visits = Visits("ABC")
    visits.play(3, lambda d: 0.1 * (d["segment"] == "x"), viewer=lambda n: {"segment": "xy"[n % 2]})
    best = {each["segment"]: each["best"] for each in visits.stats()["segments"]}
    assert best["x"] and best["y"] is None


def test_a_slots_worth_follows_the_goal_and_has_a_range():
    visits, rng = Visits("ABC", policy="uniform", goal="revenue"), np.random.default_rng(0)
    visits.bandit.decide([{"impression_id": n, "slots": 2} for n in range(4000)], at=visits.now)
    # Both slots are clicked alike, but the second one's orders are a quarter as large.
    clicks = [{"impression_id": n, "slot": 1 + n % 2} for n in range(4000) if rng.random() < 0.4]
    orders = [each | {"type": "conversion", "value": 40 / each["slot"] ** 2} for each in clicks]
    visits.bandit.feedback(clicks + orders, at=visits.now)
    for goal, worth in (("revenue", 0.25), ("clicks", 1)):
        visits.bandit.set(goal=goal)
        lesser = min(visits.stats()["positions"], key=lambda each: each["worth"])
        assert 0.6 * worth < lesser["worth_low"] < worth < lesser["worth_high"] < 1.4 * worth


@pytest.mark.parametrize("keenness", [(1, 1, 1), (1, 1, 6)])
def test_segments_that_each_like_their_own_ad_change_no_rate_of_all_ads(keenness):
    def rate(decision):
        base = 0.04 * keenness["ABC".index(decision["segment"])]
        return base * (2 if decision["arm"] == decision["segment"] else 1)

    visits = Visits("ABC", holdout=0.2)
    report = visits.play(30, rate, viewer=lambda n: {"segment": "AAABBC"[n % 6]})[-1]
    is_keen = max(keenness) > 1
    assert report["attributes"] == [{"names": ["segment"], "base_rate": is_keen, "tastes": True}]


def test_a_dull_first_hour_beats_no_ad_that_was_shown_only_then():
    rows = [[0, 0, 0, 600, 45], [0, 1, 0, 600, 45]]
    rows += [[3600 * hour, 0, 0, 1200, 150] for hour in range(1, 10)]
    report = report_of(tally_from(rows, now=36_000))
    assert report["winner"] is None and report["lift"]["low"] < 0


def test_an_ad_that_was_shown_only_at_dusk_is_not_beaten_once_the_hours_are_merged():
    rows = [
        [3600 * hour, arm, 0, shown, round(shown * 0.02 * (1 - 0.5 * np.sin(hour * np.pi / 12)))]
        for hour in range(168)
        for arm, shown in enumerate((2000, 2000) if hour < 8 else (4000,))
    ]
    report = report_of(tally_from(rows, now=168 * 3600))
    assert report["winner"] is None and report["lift"]["low"] < 0 and covers(report, [0.02] * 2)


def test_the_gain_covers_the_whole_past_whatever_becomes_of_the_ads():
    visits, reports = won()
    gain = pytest.approx(reports[-1]["gain"], rel=0.1)
    visits.bandit.set(holdout=0.05)
    visits.play(1, FAR_APART, 100)
    for terms in ({"holdout": 0}, {"removed": ["A"]}, {"paused": ["B", "C", "D"]}):
        visits.bandit.set(**terms)
        # With no claims to go by, the gain must come from the counts.
        tally = replace(visits.bandit._store.state(1000 * visits.now).tally, claims=Claims())
        assert report_of(tally, visits.bandit._campaign)["gain"] == gain
    summary = visits.stats()["summary"]
    assert "no ad; “D” was the winner; the campaign has earned at least" in summary


def test_the_gain_and_the_cost_cover_the_time_before_a_change():
    visits, before = Visits("AB", prove=True), {"A": 0.05, "B": 0.15}
    early = visits.play(20, before)[-1]
    report = visits.play(30, before | {"B": 0.01})[-1]
    true = report["clicks"] / (20_000 * 0.1 + 30_000 * 0.03) - 1
    assert report["lift"]["low"] < true < report["lift"]["high"]
    assert report["gain"] > early["gain"] and report["proof"]["cost"] > early["proof"]["cost"]


def test_the_luck_of_an_even_split_is_no_gain():
    for seed in range(8):
        visits = Visits(FAR_APART, seed, policy="uniform")
        visits.play(1, FAR_APART, 10_000)
        visits.bandit.set(policy="adaptive")
        lift = visits.stats()["lift"]
        assert lift["low"] < 0 < lift["high"]
