"""What `stats` says of revenue, slots, users, flights and removed ads."""

import csv
import io
import json
from datetime import date

import numpy as np
import pytest

from adbandit import Bandit
from adbandit.report.campaign import daily_report
from adbandit.report.history import History
from adbandit.report.spreadsheet import write_csv
from adbandit.simulator.play import play_scenario
from benchmarks.verdicts import HEAVY, SLOTS, uncorrected, world
from tests.support.reports import covers, played, printed, report_of
from worker.core.table import Table
from worker.verdict.baskets import Baskets
from worker.verdict.design_effect import design_effects

NOON, DAY = 1_772_366_400, 86_400


def shop(**terms):
    return Bandit(["A", "B"], **{"policy": "uniform", "goal": "revenue", "seed": 0} | terms)


def visit(bandit, count, value_of=lambda n, decision: None, at=NOON, delay=0, viewer=lambda n: {}):
    """A viewer for whom `value_of` gives a value clicks at once, and orders after the delay."""
    asked = [{"impression_id": f"{at}-{n}"} | viewer(n) for n in range(count)]
    values = {d["impression_id"]: value_of(n, d) for n, d in enumerate(bandit.decide(asked, at=at))}
    clicks = [{"impression_id": key} for key, value in values.items() if value is not None]
    bandit.feedback(clicks, at=at)
    orders = [c | {"type": "conversion", "value": values[c["impression_id"]]} for c in clicks]
    bandit.feedback(orders, at=at + delay)
    return bandit


def a_sells_less_for_more(n, decision):
    every, value = (10, 100) if decision["arm"] == "A" else (3, 5)
    return None if n % every else value


def days_of(bandit, at, removed=False):
    return daily_report(
        bandit._campaign, bandit._store.state(1000 * at), date.min, date.max, removed
    )


def test_the_winner_goes_by_the_goal_and_revenue_is_in_units_of_money():
    bandit = visit(shop(conversion_window="1d"), 2000, a_sells_less_for_more)
    report = bandit.stats(NOON)
    a, b = report["arms"]
    assert report["verdict"] == "Winner by revenue: A, with 95% confidence"
    assert report["revenue"] == 100 * a["conversions"] + 5 * b["conversions"]
    assert a["revenue_per_thousand"] == pytest.approx(1000 * a["revenue"] / a["shown"])
    assert covers(report, [10_000, 5000 / 3])
    assert f"{a['revenue']:,.2f}" in printed(report) and "…" not in printed(report)
    for goal in ("conversions", "clicks"):
        bandit.set(goal=goal)
        assert bandit.stats(NOON)["winner"] == "B" and covers(bandit.stats(NOON), [0.1, 1 / 3])


@pytest.mark.parametrize("holdout", [False, True])
def test_one_huge_order_crowns_no_ad_and_proves_no_lift(holdout):
    huge = [10**6]

    def value_of(n, decision):
        is_lucky = huge and (decision["arm"], decision["holdout"]) == ("A", holdout)
        return None if n % 10 else huge.pop() if is_lucky else 20

    report = visit(shop(holdout=0.3), 3000, value_of).stats(NOON)
    a, b = report["arms"]
    assert a["revenue"] > 10**6 and report["winner"] is None
    assert -0.7 < report["lift"]["low"] < 0 < report["lift"]["high"] < 2
    assert covers(report, [2000, 2000]) and b["revenue_per_thousand_high"] < 3000


def test_an_ad_is_not_beaten_because_its_large_orders_are_capped():
    large = [3000] * 4

    def value_of(n, decision):
        if decision["arm"] == "A":
            return None if n % 4 else 20
        return None if n % 10 else large.pop() if large else 20

    report = visit(shop(), 3000, value_of).stats(NOON)
    assert report["arms"][1]["revenue"] > report["arms"][0]["revenue"] and not report["winner"]


def test_the_interval_of_revenue_holds_under_heavy_tails():
    rng, shares, held = np.random.default_rng(0), np.array([0.04, 0.005]), 0
    for _ in range(300):
        arm = np.repeat([0, 1], rng.poisson([100, 900]))
        sizes = rng.lognormal(10, 1, len(arm)) * np.where(rng.random(len(arm)) < shares[arm], 30, 1)
        rows = Table.of(len(arm), arm=arm, converted=1, revenue=sizes)
        found = Baskets(rows, "revenue", 2).per_show(0, sizes[arm == 0].sum(), 100, 1)
        held += found.low < np.exp(10.5) * (1 + 29 * shares[0]) < found.high
    assert held >= 285


def test_shows_from_before_the_goal_was_switched_dilute_nothing():
    bandit = shop(goal="clicks", context={"os": "category"})
    for at in (NOON, NOON + 60):
        visit(bandit, 200, lambda *_: 2, at, viewer=lambda n: {"context": {"os": n % 2}})
        warnings = bandit.stats(at)["warnings"]
        assert bool(warnings) == (at == NOON) and all("200 conversions were" in w for w in warnings)
        bandit.set(goal="revenue")
    report = bandit.stats(at, by="os")
    rows = [*report["arms"], *report["by"]["rows"], *days_of(bandit, at)["days"]]
    assert [row["revenue_per_thousand"] for row in rows] == pytest.approx([2000] * 8)
    assert (report["shown"], report["tracked_shown"], report["skipped"]) == (400, 200, 0)
    assert report["conversion_outcomes"] == {"credited": 200, "duplicate": 0, "unmatched": 200}


def test_the_horizon_goes_by_the_goals_own_delays():
    bandit = visit(shop(conversion_window="1d"), 2000, a_sells_less_for_more, delay=7200)
    assert bandit.stats(NOON + 7200)["verdict"].endswith("its orders are on the way.")
    assert bandit.stats(NOON + DAY)["winner"] == "A"
    bandit.set(goal="clicks")
    assert bandit.stats(NOON + 7200)["winner"] == "B"


def test_audiences_go_by_the_goal():
    def value_of(n, decision):
        return None if n % 3 else 60 if (decision["arm"] == "A") == (n % 4 > 0) else 10

    bandit = visit(shop(), 3000, value_of, viewer=lambda n: {"segment": "most" if n % 4 else "few"})
    assert [(each["value"], each["best"]) for each in bandit.stats(NOON)["audiences"]] == [
        ("few", "B")
    ]


def test_csv_has_the_columns_of_revenue_only_where_it_is_counted(capsys):
    def first_row(bandit):
        write_csv([visit(bandit, 20, lambda *_: 1.5).stats(NOON)])
        return next(csv.DictReader(io.StringIO(capsys.readouterr().out)))

    assert list(first_row(shop(goal="clicks")))[-1] == "like_for_like_high"
    assert float(first_row(shop())["revenue_per_thousand"]) == pytest.approx(1500)


def test_an_ad_is_not_judged_by_its_slot():
    first = {"rate": 0.1, "min_share": 0.7}
    report = played(world(first, 0.1, 0.1, 0.1, slots=SLOTS, ticks=8), "uniform")
    a, b, *_ = report["arms"]
    assert a["rate"] > 1.5 * b["rate"] and report["winner"] is None and covers(report, [0.1] * 4)
    assert [each["worth"] for each in report["positions"]] == pytest.approx(SLOTS, rel=0.15)
    assert "Worth of each position: slot 1 100%, slot 2" in printed(report)


def test_a_breakdown_adds_up_over_slots():
    bandit = visit(shop(), 100, lambda *_: 1, viewer=lambda n: {"segment": "x", "slots": 2})
    rows = bandit.stats(NOON, by="segment")["by"]["rows"]
    assert [(row["value"], row["shown"]) for row in rows] == [("x", 100), ("x", 100)]


def test_heavy_users_crown_no_ad_and_prove_no_lift():
    def claims(tally):
        report = report_of(tally, run.campaign)
        lift = report["lift"]
        return bool(report["winner"]) + bool(lift and not lift["low"] < 0 < lift["high"])

    users = HEAVY | {"zipf": 1.3}
    scenario = world(0.2, 0.2, users=users, holdout=0.3, ticks=4, tick_seconds=5)
    corrected = naive = 0
    for seed in range(8):
        run = play_scenario(scenario, "uniform", seed)
        corrected, naive = corrected + claims(run.tally), naive + claims(uncorrected(run.tally))
    assert corrected == 0 and naive >= 4


@pytest.mark.parametrize(("visits", "low", "high"), [(1, 1.18, 1.45), (10, 10, 14)])
def test_the_design_effect_is_about_the_visits_of_users_who_always_act_alike(visits, low, high):
    arm, cohort = np.indices((50, 32)).reshape(2, -1)
    clicks = visits * np.random.default_rng(0).binomial(200, 0.1, len(arm))
    cohorts = Table.of(len(arm), arm=arm, cohort=cohort + 1, shown=200 * visits, clicks=clicks)
    alone, diluted = (
        design_effects(cohorts, "arm", np.full(50, 6400.0 * visits * n), np.ones(50))
        for n in (1, 2)
    )
    assert low < alone.mean() < high and diluted == pytest.approx((alone + 1) / 2)


def test_an_ad_outside_its_flight_is_no_contender():
    flights = {"A": {"ends": NOON + 60}, "C": {"starts": NOON + DAY, "min_share": 0.1}}
    bandit = Bandit(list("ABCD"), policy="uniform", seed=0, flights=flights)
    visit(bandit, 1500, lambda n, d: None if n % {"A": 1, "B": 3, "D": 30}[d["arm"]] else 0)
    assert bandit.stats(NOON)["winner"] == "A"
    report = bandit.stats(NOON + 60)
    assert (report["winner"], report["arms"][0]["chance_best"]) == ("B", 0)
    assert [arm["status"] for arm in report["arms"]] == ["over", "running", "waiting", "running"]
    assert "2026-03-02 12:00:00" in printed(report)


def test_a_removed_ad_counts_in_the_totals_and_is_listed_on_request():
    bandit = visit(shop(), 100, lambda *_: 1, viewer=lambda n: {"segment": "x"})
    bandit.set(removed=["A"])
    for removed, names in ((False, ["B"]), (True, ["A", "B"])):
        report, days = bandit.stats(NOON, "segment", removed), days_of(bandit, NOON, removed)
        for rows in (report["arms"], days["days"]):
            assert [row["arm"] for row in rows] == names
        rows = [(row["value"], row["arm"], row["removed"]) for row in report["by"]["rows"]]
        assert rows == [("x", "B", False), *[(None, "A", True)] * removed]
        assert ("(removed ad)" in printed(report)) == removed
        assert (report["shown"], report["revenue"], days["revenue"]) == (100, 100, 100)
        assert ("Removed ads: 1." in printed(report)) != removed
    for measure in ("shown", "clicks", "conversions", "revenue"):
        assert sum(row[measure] for row in report["by"]["rows"]) == report[measure]
    shares = History(bandit._store.tally.as_of(NOON), "revenue").shares([1])
    assert shares.tolist() == [[arm["shown"] / 100 for arm in reversed(report["arms"])]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("goal", ["clicks", "conversions", "revenue"])
def test_a_report_on_next_to_nothing_is_sound(goal):
    bandit = shop(goal=goal, policy="adaptive", holdout=0.5, conversion_window="1h")
    for step, value in enumerate([None, 0, 1e-6, 10**9]):
        json.dumps(report := bandit.stats(NOON + step, by="segment"), allow_nan=False)
        assert printed(report) and printed(days_of(bandit, NOON + step))
        viewers = [{"user_id": "u", "slots": 2, "segment": "x"}, {"user_id": "v"}]
        visit(bandit, 2, lambda *_, value=value: value, NOON + step, viewer=viewers.__getitem__)
    json.dumps(bandit.stats(NOON + DAY, by="segment"), allow_nan=False)
