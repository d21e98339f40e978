"""Each key of a scenario does what docs/simulator.md says, and the simulator counts truly."""

import re
import tomllib
from collections import Counter

import numpy as np
import pytest

from adbandit.simulator.orders import Orders
from adbandit.simulator.play import ORDERS, TRAFFIC, generator, play_scenario, worker_for
from adbandit.simulator.scenario import Scenario, load_scenario
from adbandit.simulator.traffic import traffic
from benchmarks.rivals import Gaussian, PerSegment, lost_by
from schemas.errors import UserError
from schemas.flights import Flight
from tests.support.servers import ROOT
from worker.core import rules
from worker.core.changes import Changes
from worker.core.delays import DELAY_EDGES
from worker.core.tally import Tally

TWO_ADS = 'arms = [{ name = "a", rate = 0.1 }, { name = "b", rate = 0.3 }]\n'
CLOCK = {"ticks": 10, "tick_seconds": 10, "impressions_per_tick": 1000}


def scenario(text="", **keys):
    return Scenario.model_validate(CLOCK | tomllib.loads(TWO_ADS) | tomllib.loads(text) | keys)


def ticks_of(text="", seed=0, **keys):
    return list(traffic(scenario(text, **keys), generator(seed, TRAFFIC)))


def rates_by_tick(arm, **keys):
    return np.concatenate([tick.rates for tick in ticks_of(arms=[{"name": "a"} | arm], **keys)])


def test_every_benchmark_scenario_and_every_example_of_the_docs_plays():
    texts = [path.read_text() for path in (ROOT / "benchmarks/scenarios").glob("*.toml")]
    texts += re.findall(r"```toml\n(.*?)```", (ROOT / "docs/simulator.md").read_text(), re.S)
    assert len(texts) > 27
    for text in texts:
        whole = scenario(text)
        start = whole.model_copy(update={"ticks": 2, "impressions_per_tick": 50})
        shown = play_scenario(start, "uniform", 0).tally.totals["shown"].total()
        assert shown == 100 * len(whole.slots)


def test_a_group_of_ads_is_drawn_anew_for_each_seed_within_its_bounds():
    group = {"count": 2000, "rate": 0.01, "spread": 0.5, "max_rate": 0.02}
    rates = rates_by_tick(group, ticks=2)
    assert np.array_equal(rates[0], rates[1])
    assert np.percentile(rates, [16, 50, 100]) == pytest.approx([0.00607, 0.01, 0.02], rel=0.06)
    assert np.array_equal(rates, rates_by_tick(group, ticks=2))
    assert not np.array_equal(rates, rates_by_tick(group, ticks=2, seed=1))


def test_best_first_gives_the_first_ad_the_highest_average():
    arms = [{"name": "a", "count": 5, "rate": 0.01, "spread": 0.5}]
    context = {"device": {"values": 3, "tastes": 0.5}}
    [tick] = ticks_of(arms=arms, context=context, best_first=True, ticks=1)
    assert (np.diff(tick.rates.mean(axis=0)) < 0).all()


def test_ads_join_in_turn_wear_and_retire():
    group = {"name": "a", "count": 3, "rate": 0.4, "from_tick": -1, "every_ticks": 2}
    ticks = ticks_of(arms=[group | {"life_ticks": 3, "wear": {"floor": 0.5, "ticks": 2}}], ticks=5)
    assert [np.flatnonzero(t.running).tolist() for t in ticks] == [[0], [0, 1], [1], [1, 2], [2]]
    assert [ticks[n].rates[0, 1] for n in (1, 3)] == pytest.approx([0.4, 0.2 + 0.2 / np.e])


def test_noise_is_new_in_each_tick_and_keeps_the_average():
    rates = rates_by_tick({"rate": 0.01, "noise": 0.5}, ticks=2000, impressions_per_tick=1)
    assert (rates.mean(), np.log(rates).std()) == pytest.approx((0.01, 0.5), rel=0.05)


PLACEMENTS = """
segments = [
  { name = "top", share = 1, factor = 3, hidden = true },
  { name = "side", share = 3, eligible_arms = ["a"] },
]
"""


def test_a_placement_has_its_own_ads_and_rates_and_may_be_hidden():
    run = play_scenario(scenario(PLACEMENTS), "uniform", 0)
    assert run.tally.values.names == [("segment", "side")]
    assert run.tally.shown_and_clicks()[0] == pytest.approx([8750, 1250], abs=100)
    # Only the top placement has a choice, and there an even split is wrong half the time.
    assert run.lost[-1] == pytest.approx(1250 * (0.9 - 0.3), rel=0.08)
    assert not play_scenario(scenario(PLACEMENTS), "uniform", 0, segmented=False).tally.values.names


def test_an_impression_whose_ads_are_all_capped_gets_none_and_loses_nothing():
    arms = [{"name": "a", "count": 2, "rate": 1, "capped": 0.5}]
    run = play_scenario(scenario(arms=arms), "thompson", 0)
    assert run.tally.outcomes["no_arm"] == pytest.approx(2500, abs=150)
    assert (run.clicks, run.lost[-1]) == (10_000 - run.tally.outcomes["no_arm"], 0)


def test_a_bot_gets_its_ad_and_clicks_every_time():
    arms = [{"name": "a", "count": 2, "rate": 0}]
    bots = [{"arm": "a-2", "at_tick": 3, "impressions": 70}]
    tally = play_scenario(scenario(arms=arms, bots=bots), "thompson", 0).tally
    assert (tally.totals["shown"].total(), tally.totals["clicks"]) == (10_070, {"a-2": 70})


@pytest.mark.parametrize(
    ("key", "heard"), [("stall", [1, 1, 1, 4, 5]), ("outage", [1, 1, 1, 2, 3])]
)
def test_a_stall_holds_clicks_back_and_an_outage_loses_them(key, heard):
    span, seen = {key: {"from_tick": 1, "until_tick": 3}}, []
    sure = scenario(arms=[{"name": "a", "rate": 1}], ticks=5, impressions_per_tick=1, **span)
    run = play_scenario(sure, "uniform", 0, watch=lambda _, t: seen.append(t.totals["clicks"]["a"]))
    assert (seen, run.clicks) == (heard, 5)


def test_an_ad_may_have_a_delay_of_its_own():
    slow = {"kind": "lognormal", "median_seconds": 40, "sigma": 0.01}
    arms = [{"name": "a", "rate": 0.1}, {"name": "b", "rate": 0.1, "delay": slow}]
    quick = slow | {"median_seconds": 5}
    delays = play_scenario(scenario(arms=arms, delay=quick), "uniform", 0).tally.delays_by_arm
    assert [DELAY_EDGES[row > 0].tolist() for row in np.pad(delays[:2], ((0, 0), (0, 1)))] == [
        [4],
        [32],
    ]


def test_watching_sees_every_tick_and_the_holdout_and_changes_nothing():
    held, looks = scenario(holdout=0.2), []
    run = play_scenario(
        held, "adaptive", 0, watch=lambda c, t: looks.append((c.holdout, t.read_to))
    )
    assert looks == [(0.2, 10_000 * tick) for tick in range(1, 11)]
    timeline = run.tally.timeline
    assert timeline["shown"] @ (timeline["holdout"] > 0) == pytest.approx(2000, abs=130)
    assert np.array_equal(run.lost, play_scenario(held, "adaptive", 0).lost)


def one_tick(text):
    [tick] = ticks_of(text, ticks=1, impressions_per_tick=10_000)
    return tick


def test_values_come_by_their_shares_and_may_follow_another_attribute():
    context = one_tick("""
        context.device = { shares = [3, 1] }
        context.country = { values = 3, zipf = 1 }
        context.page = { values = 2, follows = { attribute = "country", share = 0.8 } }
    """).context
    assert np.bincount(context["device"]) == pytest.approx([7500, 2500], abs=150)
    assert np.bincount(context["country"]) == pytest.approx([5455, 2727, 1818], abs=150)
    assert np.mean(context["page"] == context["country"] % 2) == pytest.approx(0.9, abs=0.01)


def test_an_effect_moves_all_ads_alike_and_keeps_the_average_rate():
    tick = one_tick("context.age = { edges = [0], effect = 0.2 }")
    assert tick.rates[:, 1] / tick.rates[:, 0] == pytest.approx(3)
    assert np.polyfit(tick.context["age"], np.log(tick.rates[:, 0]), 1)[0] == pytest.approx(0.2)
    assert tick.rates.mean(axis=0) == pytest.approx([0.1, 0.3], rel=0.01)


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("context = { x = { values = 2 }, y = { values = 3 } }", 1),
        ("context = { x = { values = 2 }, y = { values = 3, tastes = 0.2 } }", 3),
        (
            "context = { x = { values = 2 }, y = { values = 3 } }\n"
            'crossed = [{ attributes = ["x", "y"], tastes = 0.2 }]',
            6,
        ),
    ],
)
def test_tastes_go_by_a_value_or_by_a_pair_of_values(text, kinds):
    rates = one_tick(text).rates
    assert len(np.unique((rates[:, 0] / rates[:, 1]).round(9))) == kinds


def test_counting_shows_together_gives_what_counting_each_would():
    text = PLACEMENTS + "context = { x = { values = 3, effect = 1 }, age = { edges = [0] } }"
    whole = scenario(text, holdout=0.1, ticks=1)
    worker, [tick] = worker_for(whole, "adaptive", 0), traffic(whole, generator(0, TRAFFIC))
    worker.show(tick, 0)
    changes, expected, counted = Changes(), Tally(whole.names), worker.tally_at(10_000)
    for show in worker.remember(list(range(1000))):
        rules.count_shows(changes, [show])
    expected.add(changes)
    expected.fold(10)
    assert {("age", "under 0"), ("x", "2"), ("segment", "side")} < set(counted.values.names)
    assert counted.timeline.rows() == expected.timeline.rows()
    assert counted.pairs.rows() == expected.pairs.rows() != []


def test_a_bandit_per_segment_finds_the_best_ad_of_each():
    opposed = scenario('segments = [{ name = "x" }, { name = "y", factors = { a = 3, b = 0.3 } }]')
    # The first tick is an even split, which loses about 100.
    assert lost_by(PerSegment(opposed, 0), opposed, 0) < 120
    assert play_scenario(opposed, "thompson", 0).lost[-1] > 900


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('arms = [{ name = "a", rate = 0.1, life_ticks = 4 }]', "arms: none is running at tick 4"),
        ('arms = [{ name = "a", rate = 0.1, every_ticks = 4 }]', "every_ticks needs a count"),
        ('arms = [{ name = "a", rate = 0.1, max_rate = 0.05 }]', "between min_rate and max_rate"),
        (
            'arms = [{ name = "a", rate = 0.1, count = 2 }, { name = "a-2", rate = 0.1 }]',
            "arms: 'a-2' is listed twice",
        ),
        ("outage = { from_tick = 5, until_tick = 2 }", "outage: until_tick must not be before"),
        ('bots = [{ arm = "c", at_tick = 1, impressions = 1 }]', "'c' is not one of the arms"),
        ('bots = [{ arm = "a", at_tick = 10, impressions = 1 }]', "'a' is not running at tick 10"),
        ('segments = [{ name = "x", eligible_arms = ["c"] }]', "'c' is not one of the arms"),
        ('goal = "conversions"', "conversions.rate: is missing for 'a'"),
        ('goal = "revenue"\nconversions.rate = 1', "conversions.median_value: is missing"),
        ("conversions = { rate = 1, large_share = 0.1 }", "conversions.large_factor: is missing"),
        ("conversion_window_seconds = 60", "needs a table of conversions"),
        ("slots = [0.4, 1]", "slots: must list each position's worth, from the highest down"),
        (
            'arms = [{ name = "a", rate = 0, count = 2, every_ticks = 3, min_share = 0.6 }]',
            "the min_share of those running at tick 3 add up to 1.2",
        ),
        ("context.x = { effect = 1 }", "context.x: needs exactly one of shares, values and edges"),
        ("context.x = { shares = [1], zipf = 1 }", "zipf needs a number of values"),
        ("context.x = { edges = [2, 1] }", "each above the one before"),
        ("context.segment = { values = 2 }", "context: segment"),
        (
            'context.x = { values = 2, follows = { attribute = "x", share = 1 } }',
            "context.x.follows: 'x' is not a category above it",
        ),
        ('crossed = [{ attributes = ["x", "y"], tastes = 1 }]', "'x' is not a category"),
        (
            "context = { x = { values = 9999 }, y = { values = 9999 } }\n"
            'crossed = [{ attributes = ["x", "y"], tastes = 1 }]',
            "must be at most 20,000,000",
        ),
    ],
)
def test_a_scenario_that_cannot_be_meant_is_refused_with_the_cause(tmp_path, text, message):
    clock = "".join(f"{key} = {value}\n" for key, value in CLOCK.items())
    (file := tmp_path / "s.toml").write_text(clock + TWO_ADS * (not text.startswith("arms")) + text)
    with pytest.raises(UserError, match=re.escape(message)):
        load_scenario(file)


SHOP = """
goal = "revenue"
conversions = { rate = 0.5, median_value = 10 }
arms = [
  { name = "a", rate = 0.1, conversions = { median_value = 90 } },
  { name = "b", rate = 0.3 },
]
"""


def test_under_the_goal_revenue_the_loss_is_revenue_and_the_dearer_ad_is_found():
    even = play_scenario(scenario(SHOP), "uniform", 0)
    orders, revenue = even.tally.totals["conversions"], even.tally.totals["revenue"]
    assert [orders["a"], orders["b"]] == pytest.approx([250, 750], rel=0.12)
    assert revenue == {"a": 90 * 10**6 * orders["a"], "b": 10 * 10**6 * orders["b"]}
    assert even.won == pytest.approx(revenue.total() / 10**6)
    assert even.lost[-1] == pytest.approx(even.tally.totals["shown"]["b"] * (4.5 - 1.5))
    assert play_scenario(scenario(SHOP), "adaptive", 0).lost[-1] < even.lost[-1] / 3
    assert lost_by(Gaussian(scenario(SHOP), 0), scenario(SHOP), 0) < even.lost[-1] / 3


def test_order_values_have_the_mean_that_the_loss_goes_by():
    large = {"rate": 0.5, "median_value": 10, "sigma": 0.5, "large_share": 0.1, "large_factor": 11}
    orders = Orders(scenario(goal="revenue", conversions=large), generator(0, ORDERS))
    values = orders.after(np.zeros(100_000, int)).values
    assert values.mean() == pytest.approx(orders.per_click[0], rel=0.03)
    assert orders.per_click[0] == pytest.approx(0.5 * 10 * np.exp(0.125) * 2)


@pytest.mark.parametrize(("window", "counted"), [(100, True), (36, False)])
def test_an_order_comes_its_own_delay_after_the_click_and_counts_by_the_rules(window, counted):
    def after(seconds):
        return {"kind": "lognormal", "median_seconds": seconds, "sigma": 0.01}

    keys = {"delay": after(5), "window_seconds": 6, "conversion_window_seconds": window}
    tally = play_scenario(
        scenario(conversions={"rate": 1, "delay": after(34)}, **keys), "uniform", 0
    ).tally
    bins = tally.histogram("conversion_delay").sum(axis=0).nonzero()[0]
    assert DELAY_EDGES[bins].tolist() == [32] * counted
    assert (tally.outcomes["conversion_skipped"] > 0) != counted


def test_each_slot_is_a_show_that_is_clicked_by_its_worth():
    run = play_scenario(scenario(slots=[1, 0.5, 0.2]), "uniform", 0)
    rows = run.tally.timeline
    # Two ads leave the third slot empty, which is no lack of an ad.
    assert np.bincount(rows["slot"], rows["shown"]).tolist() == [0, 10_000, 10_000]
    assert not run.tally.outcomes["no_arm"]
    assert np.bincount(rows["slot"], rows["clicks"])[1:] == pytest.approx([2000, 1000], rel=0.07)
    wrong_way_round = rows["shown"] @ ((rows["slot"] == 1) & (rows["arm"] == 0))
    assert run.lost[-1] == pytest.approx(wrong_way_round * (0.35 - 0.25))


def test_a_user_keeps_an_ad_a_context_and_a_rate():
    text = "users = { count = 50, zipf = 1, effect = 0.5, share = 0.8 }\ncontext.x = { values = 9 }"
    whole = scenario(text, holdout=0.2, ticks=1)
    [tick] = traffic(whole, generator(0, TRAFFIC))
    arms = worker_for(whole, "uniform", 0).show(tick, 0)
    visits = Counter(zip(tick.users, arms, tick.context["x"], tick.rates[:, 0], strict=True))
    known = [count for (user, *_), count in visits.items() if user]
    assert len(known) == len({*tick.users} - {None}) == len({rate for *_, rate in visits}) - 1
    assert (sum(known), max(known)) == pytest.approx((800, 800 / 4.5), rel=0.15)


def test_flights_and_minimum_shares_go_through_the_campaign():
    late = {"name": "a", "rate": 0, "from_tick": 2, "life_ticks": 5, "min_share": 0.3}
    run = play_scenario(scenario(arms=[late, {"name": "b", "rate": 0.5}]), "thompson", 0)
    assert run.campaign.flights["a"] == Flight(starts=20, ends=70, min_share=0.3)
    assert run.tally.totals["shown"]["a"] == pytest.approx(1500, abs=250)


HUGE = 10**30


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ticks": 10**10}, "ticks: must be at most 10000000"),
        ({"ticks": "9" * 5000}, "digits"),
        ({"ticks": 10**6, "arms": '[{name = "a", rate = 0, count = 999}]'}, "ticks × ads"),
        ({"tick_seconds": 1e300}, "at most 100 years"),
        ({"tick_seconds": 1e-320}, "tick_seconds: must be at least"),
        ({"impressions_per_tick": HUGE}, "impressions_per_tick × slots"),
        ({"impressions_per_tick": 10**6, "ticks": 10**6}, "ticks × impressions_per_tick"),
        ({"bots": f'[{{arm = "a", at_tick = 1, impressions = {HUGE}}}]'}, "with bots"),
        ({"arms": f'[{{name = "a", rate = 0, from_tick = -{HUGE}}}]'}, "from_tick: must be at"),
        ({"stall": f"{{from_tick = 1, until_tick = {HUGE}}}"}, "until_tick: must be at most"),
        ({"segments": '[{name = "x", share = 1e308}]'}, "share: must be at most"),
        ({"slots": "[" * 2000 + "]" * 2000}, "nested too deeply"),
        ({"tide": "{a = " * 2000 + "1" + "}" * 2000}, "nested too deeply"),
        ({"a." * 2000 + "a": 1}, "nested too deeply"),
        ({"goal": '"clicks"' + " " * 10**7}, "at most 10,000,000 bytes"),
    ],
)
def test_a_scenario_that_is_too_large_or_too_deep_is_refused(tmp_path, keys, message):
    keys = CLOCK | {"arms": '[{name = "a", rate = 0.1}]'} | keys
    (file := tmp_path / "s.toml").write_text("".join(f"{k} = {v}\n" for k, v in keys.items()))
    with pytest.raises(UserError, match=message):
        load_scenario(file)


def test_a_stall_may_last_far_beyond_the_longest_run(tmp_path):
    clock = f"ticks = 3\ntick_seconds = {10**9}\nimpressions_per_tick = 10\n"
    rest = f'arms = [{{name = "a", rate = 1}}]\nstall = {{from_tick = 0, until_tick = {10**15}}}'
    (file := tmp_path / "s.toml").write_text(clock + rest)
    run = play_scenario(load_scenario(file), "adaptive", seed=0)
    assert (run.clicks, run.tally.shown_and_clicks()[1].tolist()) == (30, [0])
