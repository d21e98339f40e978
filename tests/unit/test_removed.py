"""Removed ads and changes of terms, in one process."""

import numpy as np
import pytest

from adbandit import Bandit
from schemas.limits import MAX_ARMS
from worker.core.tally import Tally
from worker.model.evidence import modelled_arms

NOON = 1_772_366_400


def shown(bandit, at=NOON, count=60, **fields):
    """A campaign's ids must differ, so `at` must differ from call to call."""
    return bandit.decide([{"impression_id": f"{at}-{n}", **fields} for n in range(count)], at=at)


def running(bandit, at=NOON):
    return "".join(sorted({decision["arm"] for decision in shown(bandit, at)}))


def test_a_removed_ad_is_not_shown_and_its_clicks_still_count():
    bandit = Bandit(["A", "B"], policy="uniform", seed=1)
    of_a = [{"impression_id": d["impression_id"]} for d in shown(bandit) if d["arm"] == "A"]
    for _ in range(2):
        bandit.set(removed=["A"])
    bandit.feedback(of_a, at=NOON + 1)
    assert running(bandit, NOON + 2) == "B" and bandit.stats()["clicks"] == len(of_a) > 0


@pytest.mark.parametrize("terms", [{"arms": ["A", "B"]}, {"flights": {"A": {"min_share": 0.1}}}])
def test_a_removed_ad_cannot_come_back(terms):
    bandit = Bandit(["A", "B"], paused=["A"], removed=["A"])
    with pytest.raises(ValueError, match=f"{min(terms)}: 'A' was removed for good"):
        bandit.set(**terms)
    bandit.set(paused=[], removed=[])
    assert running(bandit) == "B"


def test_one_term_can_be_set_after_ads_with_flights_were_removed_or_left_out():
    flights = {"A": {"min_share": 0.9}, "B": {"ends": NOON + 10}}
    bandit = Bandit(["A", "B", "C"], policy="uniform", flights=flights, seed=1)
    bandit.set(arms=["C", "D"], removed=["A"])
    bandit.set(window="1h")
    assert running(bandit) == "CD"
    bandit.set(removed=["D"])
    bandit.set(arms=["B", "C"])
    assert (running(bandit, NOON + 1), running(bandit, NOON + 10)) == ("BC", "C")


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"paused": []}, "'A', 'B' add up to 1.2"),
        ({"policy": "ucb"}, "ucb counts only clicks"),
        ({"removed": ["Z"]}, "removed: 'Z' is not one of the arms"),
        ({"removed": "A"}, "removed: must be a list"),
        ({"arms": []}, "arms: must list at least 1"),
        ({"arms": ["A", "A"]}, "'A' is listed twice"),
    ],
)
def test_a_change_that_cannot_be_is_refused(terms, words):
    flights = {arm: {"min_share": 0.6} for arm in "AB"}
    bandit = Bandit(["A", "B"], paused=["B"], flights=flights, goal="revenue")
    with pytest.raises(ValueError, match=words):
        bandit.set(**terms)
    assert running(bandit) == "A"


def test_removed_ads_leave_room_for_ads_and_for_values():
    arms = [f"ad-{n}" for n in range(MAX_ARMS)]
    context = {f"a{n}": "category" for n in range(5)}
    bandit = Bandit(arms, policy="uniform", context=context)
    with pytest.raises(ValueError, match="at most 2000 that are not removed"):
        bandit.set(arms=["new"])
    bandit.set(arms=["new"], removed=arms)
    # Two thousand ads would leave no room for fifty values.
    viewers = [{"impression_id": n, "context": dict.fromkeys(context, n)} for n in range(10)]
    assert {(d["arm"], len(d["context"])) for d in bandit.decide(viewers)} == {("new", 5)}


def test_no_removed_ad_is_modelled():
    tally = Tally(list(map(str, range(100))), removed=frozenset(range(0, 100, 2)))
    modelled = modelled_arms(tally, np.array([1]))
    assert len(modelled) == 33 and 1 in modelled and (modelled % 2).all()
    assert modelled_arms(Tally(["A", "B"], removed=frozenset([0])), np.array([1])).tolist() == [1]


def test_the_viewers_of_a_removed_ad_are_not_taken_for_unknown():
    bandit = Bandit(["A"], context={"device": "category"}, seed=1)
    shown(bandit, count=3000, context={"device": "tv"})
    bandit.set(arms=["B", "C"], removed=["A"])
    shown(bandit, NOON + 1, count=1100, context={"device": "tv"})
    assert "unknown" not in str(bandit.stats(NOON + 2)["warnings"])
