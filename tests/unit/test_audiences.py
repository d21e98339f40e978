"""What `adaptive` learns from segments and context, through the Python interface."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adbandit import Bandit
from schemas.campaign import Campaign
from tests.support.tallies import tally_from
from worker.core.chances import Scope
from worker.core.context import Attributes, Values
from worker.core.table import Pairs
from worker.model.levels import Levels
from worker.model.regression import regress
from worker.model.relevance import taste_variances
from worker.policies import POLICIES
from worker.policies.adaptive.audiences import Audiences

START = 1_790_000_000


def play(bandit, viewer, rate, batches=30, size=500):
    """The share of the last third's impressions that got their viewer's best ad."""
    rng, arms, right = np.random.default_rng(0), [a["arm"] for a in bandit.stats(START)["arms"]], []
    for batch in range(batches):
        events = [{"impression_id": f"{batch}-{n}"} | viewer(rng) for n in range(size)]
        pairs = list(zip(events, bandit.decide(events, START + 60 * batch), strict=True))
        clicked = [e for e, decision in pairs if rng.random() < rate(e, decision["arm"])]
        bandit.feedback(clicked, START + 60 * batch)
        right += [rate(e, d["arm"]) == max(rate(e, arm) for arm in arms) for e, d in pairs]
    return np.mean(right[-len(right) // 3 :])


def two_letters(rng):
    return {"context": {name: "xy"[rng.integers(2)] for name in ("device", "page", "idle")}}


LETTERS = dict.fromkeys(["device", "page", "idle"], "category")


def test_each_value_gets_its_own_best_ad():
    def rate(event, arm):
        return 0.15 if (arm == "A") == (event["context"]["device"] == "x") else 0.05

    assert play(Bandit(list("AB"), context=LETTERS, seed=0), two_letters, rate) > 0.95
    assert play(Bandit(list("AB"), seed=0), two_letters, rate) < 0.55


def test_two_attributes_that_matter_only_together_are_found():
    def rate(event, arm):
        agree = event["context"]["device"] == event["context"]["page"]
        return 0.15 if (arm == "A") == agree else 0.05

    assert play(Bandit(list("AB"), context=LETTERS, seed=0), two_letters, rate) > 0.95


def test_a_number_is_learned_by_its_bins_and_an_unknown_one_apart_from_them():
    def viewer(rng):
        return {"context": {"age": rng.uniform(10, 70)} if rng.random() < 0.8 else {}}

    def rate(event, arm):
        age = event["context"].get("age")
        return 0.15 if arm == ("C" if age is None else "A" if age < 40 else "B") else 0.05

    bandit = Bandit(list("ABC"), context={"age": [20, 30, 40, 50, 60]}, seed=0)
    assert play(bandit, viewer, rate) > 0.93


def test_junk_segments_that_come_first_do_not_stop_the_learning():
    bandit = Bandit(list("AB"), seed=0)
    bandit.decide([{"impression_id": n, "segment": f"junk-{n % 64}"} for n in range(640)], START)

    def rate(event, arm):
        return 0.15 if arm == event["segment"] else 0.05

    assert play(bandit, lambda rng: {"segment": "AB"[rng.integers(2)]}, rate) > 0.95


def test_with_context_each_ad_comes_up_as_often_as_its_probability_says():
    bandit = Bandit(list("ABC"), context=LETTERS, seed=0)
    play(bandit, two_letters, lambda *_: 0.1, batches=2)
    viewer = {"context": {"device": "x", "page": "y"}, "eligible_arms": ["A", "C"]}
    decisions = bandit.decide([{"impression_id": n} | viewer for n in range(10_000)], START + 999)
    drawn = Counter((decision["arm"], decision["probability"]) for decision in decisions)
    assert sorted(arm for arm, _ in drawn) == ["A", "C"]
    for (_, probability), count in drawn.items():
        assert count / len(decisions) == pytest.approx(probability, abs=0.015)


def scope_of(tally):
    return Scope.of(
        Campaign(name="spring", generation=1, arms=tally.arms, context={"page": "category"})
    )


def tally_by_value(shown, clicks):
    """The counts are ads × values of one attribute, all logged at a weight of 1."""
    shown, clicks = np.array(shown), np.array(clicks)
    totals = enumerate(zip(shown.sum(axis=1), clicks.sum(axis=1), strict=True))
    tally = tally_from([[0, arm, 0, *both] for arm, both in totals], now=100)
    labels = list(map(str, range(shown.shape[1])))
    tally.values = Values({("page", label): n for n, label in enumerate(labels, 1)})
    arm, value = np.indices(shown.shape).reshape(2, -1)
    tally.pairs = Pairs.of(
        len(arm), arm=arm, value=value + 1, other=value + 1, shown=shown.flat, clicks=clicks.flat
    )
    return tally


def chances_by_value(shown, clicks):
    """Of the first ad."""
    tally = tally_by_value(shown, clicks)
    viewers = [(value,) for value in tally.values.names]
    fit = POLICIES["adaptive"].fit(tally, scope_of(tally))
    return fit(np.ones(len(shown), bool), viewers).probabilities[:, 0]


def test_the_clicks_that_reveal_a_taste_do_not_count_for_the_ads_quality_too():
    # The first ad gets 4% on the page where it mostly ran and 2% on the others, and the second 3%.
    shown, clicks = [[9000, 1000, 1000], [1000, 9000, 9000]], [[360, 20, 20], [30, 270, 270]]
    liked, *others = chances_by_value(shown, clicks)
    assert liked > 0.9 and max(others) < 0.3


def test_a_keen_hour_is_not_held_against_the_ad_that_ran_in_it():
    # Each ad is as good as the other in both hours, and the first hour is three times as keen.
    shown, clicks = np.array([[5000, 1000], [5000, 50_000]]), np.array([[300, 20], [300, 1000]])
    tally = tally_by_value(shown, clicks)
    scope = scope_of(tally)
    audiences = Audiences(Levels(tally, scope.active, scope.attributes), scope)
    assert audiences.weights()[0, 0] > 1.5 and audiences.hindsight()[0] < 1.1


def test_bins_that_are_no_longer_declared_have_no_share_of_the_viewers():
    tally = tally_by_value([[900, 300, 100], [100, 300, 300]], [[90, 30, 10], [10, 30, 30]])
    attributes = Attributes({"age": [45]})
    labels = [Attributes({"age": [40]}).bins["age"][0], *attributes.bins["age"]]
    tally.values = Values({("age", label): n for n, label in enumerate(labels, 1)})
    assert Levels(tally, np.arange(2), attributes).shares == pytest.approx([0.6, 0.4, 0])


def test_viewers_who_seldom_click_get_the_better_ad_too():
    rng, rates = np.random.default_rng(0), np.outer([0.06, 0.04], [1.5, 1.5, 1, 0.01])
    shown = np.full(rates.shape, 5000)
    assert min(chances_by_value(shown, rng.binomial(shown, rates))) > 0.9


def learned_tastes(true_variances):
    """For ten ads, and attributes of eight values with 50 clicks each."""
    rng, groups = np.random.default_rng(0), np.arange(len(true_variances)).repeat(8)
    information = np.full((10, len(groups)), 50.0)
    tastes = rng.normal(0, np.sqrt(np.array(true_variances)[groups] + 1 / information))
    return taste_variances(information, tastes * information, groups)


def test_attributes_without_tastes_shrink_to_nothing_beside_one_that_has_them():
    real, *idle = learned_tastes([0.1] + [0] * 9)
    assert real == pytest.approx(0.1, rel=0.3) and np.median(idle) < 0.001


def test_an_attribute_with_no_evidence_is_judged_by_the_others():
    def variance_of_the_last(spread):
        information = np.full((10, 6), 50.0) * [1, 1, 1, 1, 1, 0]
        tastes = np.random.default_rng(0).normal(0, np.sqrt(spread**2 + 1 / 50), information.shape)
        return taste_variances(information, tastes * information, np.arange(6))[-1]

    assert variance_of_the_last(0.4) > 2 * variance_of_the_last(0)


VALUES = st.sampled_from([None, "x", "y", 1, 30])
IMPRESSION = st.fixed_dictionaries(
    {
        "segment": VALUES,
        "context": st.fixed_dictionaries({"device": VALUES, "age": VALUES}),
        "eligible_arms": st.none() | st.lists(st.sampled_from("ABC"), min_size=1),
    }
)


@settings(max_examples=40, deadline=None)
@given(st.lists(st.tuples(IMPRESSION, st.integers(1, 60), st.booleans(), st.integers(0, 9999))))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_history_gives_proper_probabilities_and_a_report(history):
    bandit, now = Bandit(list("ABC"), context={"device": "category", "age": [18]}, seed=0), START
    for batch, (impression, count, clicked, seconds) in enumerate(history):
        events, now = [{"impression_id": f"{batch}-{n}"} for n in range(count)], now + seconds
        for decision in bandit.decide([event | impression for event in events], now):
            assert 0 < decision["probability"] <= 1
        bandit.feedback(events * clicked, now)
    assert bandit.stats(now)["shown"] == sum(count for _, count, _, _ in history)


def test_the_regression_equals_one_solve_over_all_effects():
    rng, groups = np.random.default_rng(0), np.array([0, 0, 1])
    roots, scores, variances = rng.random((2, 3, 3)), rng.random((2, 3)), 1 + rng.random((2, 2))
    information = roots @ roots.swapaxes(1, 2)
    shared, own = (np.diag(each[groups]) for each in variances)
    precision = np.linalg.inv(np.block([[shared + own, shared], [shared, shared + own]]))
    precision[:3, :3] += information[0]
    precision[3:, 3:] += information[1]
    effects = regress(information, scores, groups, variances).effects
    assert effects.ravel() == pytest.approx(np.linalg.solve(precision, scores.ravel()))
