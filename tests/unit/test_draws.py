"""Slots, users and flights, as the sampler draws them."""

from collections import Counter

import numpy as np
import pytest

from adbandit import Bandit
from schemas import events
from worker.core.shares import at_least

NOON = 1_772_366_400
ARMS = list("ABCD")


def ask(bandit, count, at=NOON, tag="", user=None, **fields):
    impressions = [
        {"impression_id": f"{tag}{n}", "user_id": user and user(n)} | fields for n in range(count)
    ]
    return bandit.decide(impressions, at=at)


def taught(clicks=(30, 26, 22, 20), **terms):
    """A textbook bandit whose ads have clearly unequal chances."""
    bandit = Bandit(ARMS, policy="thompson", seed=1, **terms)
    for arm, count in zip(ARMS, clicks, strict=True):
        ask(bandit, 200, tag=arm, eligible_arms=[arm])
        bandit.feedback([{"impression_id": f"{arm}{n}"} for n in range(count)], at=NOON)
    return bandit


def assert_true_chances(draws):
    """Each draw is what came before it, its arm and its probability."""
    asked = Counter(before for before, _, _ in draws)
    for (before, _, chance), count in Counter(draws).items():
        due = asked[before] * chance
        assert abs(count - due) < 4 * (due * (1 - chance)) ** 0.5 + 2


@pytest.mark.parametrize("user", [None, str])
@pytest.mark.parametrize("eligible", [None, ["A", "C", "D"]])
def test_each_slot_has_the_probability_of_its_draw(user, eligible):
    decisions = ask(taught(), 20_000, user=user, slots=3, eligible_arms=eligible)
    events.Decision.model_validate(decisions[0])
    assert all(len(set(d["arms"])) == 3 for d in decisions)
    assert all(
        (d["arm"], d["probability"]) == (d["arms"][0], d["probabilities"][0]) for d in decisions
    )
    assert_true_chances(
        [
            (tuple(d["arms"][:n]), d["arms"][n], d["probabilities"][n])
            for d in decisions
            for n in range(3)
        ]
    )


def test_fewer_ads_than_slots_leave_the_rest_unfilled():
    bandit = Bandit(ARMS, seed=1)
    asked = [
        {"slots": 20},
        {"slots": "3", "eligible_arms": ["B"]},
        {"slots": 2, "eligible_arms": []},
        {"slots": 1},
    ]
    decisions = bandit.decide([{"impression_id": n} | each for n, each in enumerate(asked)], NOON)
    assert [sorted(d["arms"]) for d in decisions[:3]] == [ARMS, ["B"], []]
    assert "arms" not in decisions[3]
    clicks = [(0, 4), (0, 4), (0, 5), (1, None), (1, 2), (3, 1), (3, 2)]
    bandit.feedback([{"impression_id": n, "slot": slot} for n, slot in clicks], NOON)
    stats = bandit.stats(NOON)
    assert (stats["shown"], stats["no_arm"]) == (6, 1)
    assert stats["click_outcomes"] == {"credited": 3, "duplicate": 1, "late": 0, "unmatched": 3}


@pytest.mark.parametrize("number", [0, 21, 1.5, "top", True])
def test_a_slot_that_cannot_be_is_refused(number):
    with pytest.raises(ValueError, match="slots: "):
        ask(Bandit(ARMS), 1, slots=number)
    with pytest.raises(ValueError, match="slot: "):
        Bandit(ARMS).feedback([{"impression_id": 1, "slot": number}])


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(("slot", "left"), [(None, []), (1, [1, 2]), (2, [0, 2]), (4, [0, 1, 2])])
def test_not_shown_takes_back_one_slot_or_all(slot, left, early):
    bandit, gave_up = Bandit(ARMS), [{"impression_id": 0, "type": "not_shown", "slot": slot}]
    bandit.feedback(gave_up * early, at=NOON)
    [decision] = ask(bandit, 1, at=NOON + 1, slots=3)
    bandit.feedback([{"impression_id": 0, "slot": n} for n in (1, 2, 3)], at=NOON + 2)
    bandit.feedback(gave_up * (not early), at=NOON + 3)
    counts = {a["arm"]: (a["shown"], a["clicks"]) for a in bandit.stats(NOON)["arms"] if a["shown"]}
    assert counts == {decision["arms"][place]: (1, 1) for place in left}
    assert decision["not_shown"] == (early and not slot)
    assert decision.get("not_shown_slots") == ([slot] if early and slot in (1, 2) else None)


def test_a_user_keeps_the_ad_and_the_holdout_and_is_never_named():
    decisions = ask(taught(holdout=0.3), 6000, user=lambda n: f"someone-{n % 2000}")
    kept = {(n % 2000, d["arm"], d["holdout"]) for n, d in enumerate(decisions)}
    assert len(kept) == 2000
    assert 530 < sum(held for _, _, held in kept) < 670
    assert "someone" not in repr(decisions)
    assert_true_chances([(d["holdout"], d["arm"], d["probability"]) for d in decisions[:2000]])


def test_campaigns_draw_their_users_apart():
    one, other = (ask(Bandit(ARMS, name=name), 2000, user="user {}".format) for name in "xy")
    assert 420 < sum(a["arm"] == b["arm"] for a, b in zip(one, other, strict=True)) < 580


def test_pausing_an_ad_moves_only_its_own_users():
    bandit = Bandit(ARMS, policy="uniform")
    before = ask(bandit, 2000, user="user {}".format)
    bandit.set(paused=["B"])
    after = ask(bandit, 2000, tag="again", user="user {}".format)
    assert {a["arm"] for a, b in zip(before, after, strict=True) if a["arm"] != b["arm"]} == {"B"}


def test_few_users_move_when_the_chances_do():
    before, after = (ask(taught((n, 26, 22, 20)), 5000, user="user {}".format) for n in (30, 31))
    chances = [{d["arm"]: d["probability"] for d in each} for each in (before, after)]
    fewest = sum(abs(chances[0][arm] - chances[1][arm]) for arm in ARMS) / 2
    moved = np.mean([a["arm"] != b["arm"] for a, b in zip(before, after, strict=True)])
    assert 0.8 * fewest < moved < 1.4 * fewest


@pytest.mark.parametrize("user_id", ["", {"id": 1}, 1.5, "x" * 600])
def test_an_odd_user_id_costs_no_answer(user_id):
    [decision] = Bandit(ARMS).decide([{"impression_id": 1, "user_id": user_id}])
    assert decision["arm"]
    assert "cohort" not in decision


def test_an_ad_runs_only_within_its_flight():
    flight = {"starts": "2026-03-01T13:00:10+01:00", "ends": NOON + 20, "min_share": 1.0}
    decisions = ask(Bandit(ARMS, flights={"D": flight}), 30, at=list(range(NOON, NOON + 30)))
    assert [n for n, d in enumerate(decisions) if d["arm"] == "D"] == list(range(10, 20))


@pytest.mark.parametrize("fields", [{}, {"user": str}, {"eligible_arms": ["A", "D"]}])
def test_a_poor_ad_gets_its_minimum_share_with_a_true_probability(fields):
    decisions = ask(taught((90, 9, 9, 9), flights={"D": {"min_share": 0.2}}), 5000, **fields)
    assert {d["arm"]: d["probability"] for d in decisions} == pytest.approx({"A": 0.8, "D": 0.2})
    assert_true_chances([((), d["arm"], d["probability"]) for d in decisions])


def test_lifting_one_ad_does_not_push_another_under_its_share():
    lifted = at_least(np.array([0.7, 0.3, 0]), np.array([0, 0.3, 0.5]))
    assert lifted == pytest.approx([0.2, 0.3, 0.5])


@pytest.mark.parametrize(
    ("flights", "message"),
    [
        ({"A": {"starts": "2026-03-01T12:00:00"}}, "starts: must be a time with its zone"),
        ({"A": {"ends": "20260301"}}, "ends: must be a time with its zone"),
        ({"A": {"ends": 20260301}}, "ends: must be a time with its zone"),
        ({"A": {"starts": NOON, "ends": NOON}}, "ends: must be later than starts"),
        ({"E": {}}, "flights: 'E' is not one of the arms"),
        (
            {"A": {"min_share": 0.6, "ends": NOON + 1}, "B": {"min_share": 0.5, "starts": NOON}},
            "'A', 'B' add up to 1.1 from 2026-03-01T12:00:00",
        ),
    ],
)
def test_a_flight_that_cannot_be_is_refused(flights, message):
    with pytest.raises(ValueError, match=message):
        Bandit(ARMS, flights=flights)


def test_shares_that_follow_each_other_fit():
    flights = {"A": {"min_share": 1.0, "ends": NOON}, "B": {"min_share": 1.0, "starts": NOON}}
    decisions = ask(Bandit(ARMS, flights=flights), 2, at=[NOON - 0.001, NOON])
    assert [d["arm"] for d in decisions] == ["A", "B"]
