"""What `evaluate` says is true, and where a log cannot tell, it says so."""

import json

import numpy as np
import pytest
from estimators.bandits import cressieread, snips

from adbandit.evaluate.interval import Sums, cressie_read
from adbandit.evaluate.reader import read_log
from adbandit.evaluate.report import evaluate
from benchmarks.evaluate import WORLDS, against_the_truth
from tests.support.logs import drawn, shuffled, times, written

RATES = [0.1, 0.2, 0.6]


@pytest.fixture
def evaluated(tmp_path):
    def run(columns, goal=None, **options):
        report = evaluate(read_log(written(tmp_path, columns), goal=goal), **options)
        return json.loads(json.dumps(report, allow_nan=False))

    return run


def near(found, truth, within):
    """One log in twenty lies outside a true interval, so coverage has tests of its own."""
    return found["low"] < found["value"] < found["high"] and abs(found["value"] - truth) < within


@pytest.mark.parametrize("seed", range(20))
def test_the_estimate_and_the_interval_are_those_of_vw_estimators(seed):
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet([0.7] * 4) * 0.96 + 0.01
    log = drawn(chances, rng.random(4), rows=500, seed=seed)
    targets = np.array([0.25 if seed % 2 else arm == "A" for arm in log["arm"]], float)
    weights, rewards = targets / log["probability"], np.array(log["clicked"], float)
    value, interval = snips.Estimator(), cressieread.Interval(wmax=100)
    for example in zip(log["probability"], log["clicked"], targets.tolist(), strict=True):
        value.add_example(*example)
        interval.add_example(*example)
    sums = Sums.of(weights[weights > 0], rewards[weights > 0], len(weights))
    assert sums.self_normalised == pytest.approx(value.get())
    assert np.clip(cressie_read(sums, 100, 0, 1), 0, 1) == pytest.approx(interval.get(), abs=1e-7)


def test_intervals_hold_where_normal_ones_do_not():
    held = {"even": [], "normal": []}
    for seed in range(40):
        for kind, found, truth in against_the_truth(*WORLDS["close"], seed):
            if kind in held and found["value"] is not None:
                held[kind].append(found["low"] <= truth <= found["high"])
    assert len(held["even"]) >= 30
    assert np.mean(held["even"]) >= 0.94 > np.mean(held["normal"])


def test_an_uneven_log_gives_the_rates_of_other_policies(evaluated):
    report = evaluated(drawn([0.1, 0.2, 0.7], RATES, 10_000))
    assert near(report["logged"], 0.47, within=0.02)
    assert near(report["even_split"], 0.3, within=0.02)
    assert all(map(near, report["arms"], RATES, [0.03] * 3))
    assert report["summary"].endswith("The logged policy did better.")


def test_ads_are_judged_only_where_they_were_eligible(evaluated):
    is_keen = (np.arange(12_000) % 4 == 0)[:, None]
    chances = np.where(is_keen, [0.2, 0.2, 0.6], [0.7, 0.3, 0])
    log = drawn(chances, np.where(is_keen, [0.6, 0.6, 0.3], 0.1), 12_000)
    report = evaluated(log | {"eligible": ["A|B|C" if keen else "A|B" for keen in is_keen]})
    assert near(report["even_split"], 0.25 * 0.5 + 0.75 * 0.1, within=0.015)
    a, _, c = report["arms"]
    assert near(a, 0.225, within=0.03)
    assert near(c, 0.3, within=0.03)
    assert (a["eligible_share"], c["eligible_share"], c["rows"]) == (1, 0.25, 3000)
    assert c["logged"] == pytest.approx(0.42, abs=0.03)

    unaware = evaluated(log)
    assert unaware["arms"][2]["value"] is unaware["even_split"]["value"] is None
    assert "not eligible. That is true above all of 'C'" in unaware["even_split"]["reason"]


@pytest.mark.parametrize("lists_eligible_ads", [True, False])
def test_an_even_split_fills_every_slot_evenly(evaluated, lists_eligible_ads):
    """The second slot mostly got what the best ad had left, which an even split would not."""
    first = drawn([0.1, 0.1, 0.8], RATES, 6000)
    left = np.array([[ad != arm for ad in "ABC"] for arm in first["arm"]])
    second = drawn(left / 2, RATES, 6000, seed=1)
    log = {name: first[name] + second[name] for name in first}
    log |= {"impression_id": [*range(6000)] * 2, "slot": [1] * 6000 + [2] * 6000}
    if lists_eligible_ads:
        rest = [json.dumps(sorted({*"ABC"} - {arm})) for arm in first["arm"]]
        log["eligible_arms"] = ['["A","B","C"]'] * 6000 + rest
    report = evaluated(shuffled(log))
    assert near(report["even_split"], 0.3, within=0.02)
    assert report["first_slots_only"]
    assert [arm["rows"] for arm in report["arms"]] == [6000] * 3


def certain(rows):
    return drawn(np.eye(3)[np.minimum(np.arange(rows) // 30, 2)], RATES, rows)


def test_certain_choices_tell_nothing_of_others(evaluated):
    report = evaluated(certain(8000))
    for found in (report["even_split"], *report["arms"], report["best_per_audience"]):
        assert found["value"] is found["low"] is found["high"] is None
        assert "were certain" in found["reason"]
        assert f"A holdout of {found['holdout']:.0%} would help" in found["reason"]
    assert report["even_split"]["holdout"] == 0.05
    assert report["logged"]["value"] == pytest.approx(0.59, abs=0.02)


def test_beside_certain_choices_the_holdout_answers(evaluated):
    own, held = certain(9000), drawn([1 / 3] * 3, RATES, 1000)
    log = {name: own[name] + held[name] for name in own} | {"holdout": [0] * 9000 + [1] * 1000}
    report = evaluated(shuffled(log))
    assert (report["even_split"]["from_holdout"], report["even_split"]["rows"]) == (True, 1000)
    assert report["even_split"]["value"] == pytest.approx(np.mean(held["clicked"]))
    assert all(map(near, report["arms"], RATES, [0.05] * 3))


def test_a_holdout_from_one_part_of_the_log_does_not_answer_for_all(evaluated):
    own, held = certain(4000), drawn([1 / 3] * 3, [0.01] * 3, 1000)
    log = {name: own[name] + held[name] for name in own} | {"holdout": [0] * 4000 + [1] * 1000}
    report = evaluated(log)
    assert report["even_split"]["value"] is None
    assert "--since" in report["notes"][0]


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (drawn([0.5, 0.5], [0.1, 0.2], 20), "too few effective rows"),
        (drawn([0.5, 0.5], [0.1, 0.2], 1), "too few effective rows"),
        (drawn([0.002, 0.998], [0.1, 0.2], 2000), "too few effective rows"),
        (drawn([0.5, 0.5], [0.1, 0.2], 500) | {"eligible": ["A|B|C"] * 500}, "'C' had next to no"),
        (drawn([0.5, 0.5], [0.1, 0.2], 500) | {"probability": [0.05] * 500}, "do not fit"),
        (drawn([0.5, 0.5], [0.1, 0.2], 2) | {"probability": [1e-300, 0.5]}, "too few"),
    ],
)
def test_a_log_that_cannot_tell_gives_the_reason(evaluated, log, reason):
    report = evaluated(log)
    assert report["even_split"]["value"] is None
    assert reason in report["even_split"]["reason"]
    assert "cannot tell" in report["summary"]


def test_a_few_rows_with_no_chance_widen_the_interval_by_all_that_they_could_hold(evaluated):
    is_barred = (np.arange(20_000) % 12 == 0)[:, None]
    log = drawn(np.where(is_barred, [0, 1], 0.5), np.where(is_barred, 1, [0.05, 0.05]), 20_000)
    found = evaluated(log)["arms"][0]
    assert found["value"] < 0.06 < 1 / 12 + 0.05 * 11 / 12 < found["high"]


def test_missing_weight_widens_the_interval_before_it_is_proven(evaluated):
    log = {"arm": "A" * 40 + "B" * 70, "probability": [0.5] * 110, "clicked": [0] * 110}
    assert evaluated(log)["arms"][0]["high"] > 1 - 80 / 110


def test_a_rounded_even_split_is_still_one(evaluated):
    log = drawn([1 / 3] * 3, RATES, 3000)
    assert evaluated(log | {"probability": [0.34] * 3000}) == evaluated(log)


def tastes(later_rates):
    devices = np.arange(8000) % 2
    rates = np.where(
        np.arange(8000)[:, None] < 4000, np.array([[0.3, 0.1], [0.1, 0.3]])[devices], 0
    )
    rates[4000:] = np.array(later_rates)[devices[4000:]]
    context = {"context.device": [["phone", "tv"][n] for n in devices], "time": times(8000)}
    return shuffled(drawn([0.5, 0.5], rates, 8000) | context | {"country": [*"xyzuv"] * 1600})


def test_the_best_ad_per_audience_is_found(evaluated):
    best = evaluated(tastes([[0.3, 0.1], [0.1, 0.3]]))["best_per_audience"]
    assert (best["by"], best["learned_on"], best["rows"]) == (["device"], 4000, 4000)
    choices = {each["audience"]["device"]: each["arm"] for each in best["choices"]}
    assert choices == {"phone": "A", "tv": "B"}
    assert near(best, 0.3, within=0.03)
    assert near(best["best_for_all"], 0.2, within=0.03)


def test_tastes_are_learned_only_early_and_judged_only_late(evaluated):
    best = evaluated(tastes([[0.05, 0.9], [0.9, 0.05]]))["best_per_audience"]
    assert near(best, 0.05, within=0.02)


def test_a_taste_of_two_attributes_together_is_found(evaluated):
    one, other = np.arange(6000) % 2, np.arange(6000) // 2 % 2
    log = drawn([0.5, 0.5], np.array([[0.3, 0.1], [0.1, 0.3]])[one ^ other], 6000)
    best = evaluated(log | {"segment": one, "device": other})["best_per_audience"]
    assert best["by"] == ["segment", "device"]
    assert near(best, 0.3, within=0.03)


def test_a_taste_is_found_although_the_logged_policy_served_it_already(evaluated):
    devices = np.arange(30_000) % 2
    chances, rates = np.array([[0.95, 0.05], [0.05, 0.95]]), np.array([[0.05, 0.02], [0.02, 0.06]])
    log = drawn(chances[devices], rates[devices], 30_000) | {"device": devices}
    assert evaluated(log)["best_per_audience"]["by"] == ["device"]


def test_keen_viewers_are_not_taken_for_a_taste(evaluated):
    keen = np.arange(6000) % 2
    log = drawn([0.5, 0.5], np.array([[0.05, 0.1], [0.25, 0.5]])[keen], 6000)
    best = evaluated(log | {"device": keen})["best_per_audience"]
    assert (best["by"], best["best_for_all"]["arm"]) == ([], "B")


def test_one_time_for_all_rows_leaves_nothing_to_learn_from(evaluated):
    log = drawn([0.5, 0.5], [0.1, 0.2], 300) | {"date": ["2027-01-01"] * 300}
    assert "no earlier part" in evaluated(log)["best_per_audience"]["reason"]


@pytest.mark.parametrize("open_if_clicked", [0, 1])
def test_open_rows_are_cut_off_by_time_whatever_their_outcome(evaluated, open_if_clicked):
    log = drawn([0.5, 0.5], [0.3, 0.3], 2000) | {"time": times(2000)}
    log["clicked"][1200] = open_if_clicked
    is_open = [n >= 1200 and each == open_if_clicked for n, each in enumerate(log["clicked"])]
    report = evaluated(shuffled(log | {"window_open": is_open}))
    assert (report["rows"], report["rows_left_out"], report["provisional"]) == (1200, 800, False)
    assert report["even_split"]["value"] == pytest.approx(np.mean(log["clicked"][:1200]))
    forced = evaluated(log | {"window_open": is_open}, include_open=True)
    assert (forced["rows"], forced["provisional"]) == (2000, True)


def test_a_young_campaign_gets_provisional_figures_and_no_verdict(evaluated):
    report = evaluated(drawn([0.1, 0.2, 0.7], RATES, 3000) | {"window_open": [True] * 3000})
    assert (report["rows"], report["provisional"]) == (3000, True)
    assert near(report["even_split"], 0.3, within=0.03)
    assert "so far" in report["summary"]
    assert "better" not in report["summary"]


def test_the_reward_is_clicks_conversions_or_revenue(evaluated):
    log = drawn([0.3, 0.7], [0.2, 0.4], 8000)
    orders = np.multiply(log["clicked"], [2 if arm == "A" else 1 for arm in log["arm"]])
    values = np.random.default_rng(0).lognormal(np.log(50) - 0.5, 1, 8000)
    log |= {"conversions": orders, "revenue": orders * values}
    for goal, truth in ((None, 0.3), ("clicks", 0.3), ("conversions", 0.4), ("revenue", 20)):
        report = evaluated(log, goal)
        assert report["goal"] == (goal or "clicks")
        assert near(report["even_split"], truth, within=truth / 10)


def test_a_few_orders_cannot_tell_revenue(evaluated):
    log = drawn([0.5, 0.5], [0.2, 0.4], 1000) | {"revenue": [90] * 5 + [0] * 995}
    report = evaluated(log, "revenue")
    assert (report["logged"]["value"], report["even_split"]["value"]) == (0.45, None)
    assert "this log has 5" in report["even_split"]["reason"]


def test_rewards_may_be_losses(evaluated):
    log = drawn([0.3, 0.7], [0.2, 0.4], 4000)
    log["reward"] = [2.5 if each else -2 for each in log.pop("clicked")]
    assert near(evaluated(log)["even_split"], 0.3 * 2.5 - 0.7 * 2, within=0.15)
