"""What `adaptive` learns from segments and context, through the Python interface."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adbandit import Bandit
from worker.policies.adaptive.regression import regress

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
