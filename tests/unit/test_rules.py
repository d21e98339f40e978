"""The counting rules and the policies' use of time, on the core and with a clock that is set."""

from collections import Counter

import pytest

from adbandit import Bandit

NOON = 1_772_366_400


def events(*ids, **fields):
    return [{"impression_id": id_} | fields for id_ in ids]


def outcomes(bandit):
    return {name: n for name, n in bandit.stats(NOON)["click_outcomes"].items() if n}


@pytest.mark.parametrize(
    ("arrives", "happened", "outcome"),
    [
        (-60.001, None, "unmatched"),
        (-60, None, "credited"),
        (30, None, "credited"),
        (30.001, None, "late"),
        (60, 30, "credited"),
        (60, 30.001, "late"),
        (60.001, 1, "unmatched"),
        (10, -3600, "credited"),
        (40, -3600, "late"),
        (10, 3600, "credited"),
    ],
)
def test_a_click_is_judged_by_when_it_happened(arrives, happened, outcome):
    bandit = Bandit(["A"], window="30s")
    bandit.decide(events("a"), at=NOON)
    bandit.feedback(events("a", timestamp=happened and NOON + happened), at=NOON + arrives)
    assert outcomes(bandit) == {outcome: 1}
    assert bandit.stats(NOON)["clicks"] == (outcome == "credited")


@pytest.mark.parametrize(
    "order",
    ["not_shown decide click", "decide not_shown click", "decide click not_shown not_shown"],
)
def test_not_shown_takes_the_show_back_once_in_any_order(order):
    bandit = Bandit(["A"])
    for second, step in enumerate(order.split(), start=NOON):
        if step == "decide":
            [decision] = bandit.decide(events("a"), at=second)
        else:
            bandit.feedback(events("a", type=step), at=second)
    stats = bandit.stats(NOON)
    assert (stats["shown"], stats["clicks"], stats["not_shown"]) == (0, 0, 1)
    assert stats["click_delay_seconds"]["median"] is None
    assert decision["not_shown"] == order.startswith("not_shown")


@pytest.mark.parametrize(("waited", "withdrawn"), [(60, True), (60.001, False)])
def test_an_early_not_shown_holds_for_a_minute(waited, withdrawn):
    bandit = Bandit(["A"])
    bandit.feedback(events("a", type="not_shown"), at=NOON)
    assert bandit.decide(events("a"), at=NOON + waited)[0]["not_shown"] == withdrawn


def test_the_earliest_of_two_clicks_gives_the_delay():
    bandit = Bandit(["A"])
    bandit.decide(events("a"), at=NOON)
    bandit.feedback(events("a", "a"), at=[NOON + 5, NOON + 500])
    assert outcomes(bandit) == {"credited": 1, "duplicate": 1}
    assert bandit.stats(NOON)["click_delay_seconds"]["median"] == 5


@pytest.mark.parametrize(("max_age", "kept"), [("5s", 60), ("5m", 300)])
def test_a_decision_is_forgotten_after_its_grace_and_its_max_age(max_age, kept):
    bandit = Bandit(["A", "B"], window="30s", max_age=max_age)
    first = bandit.decide(events("a"), at=NOON)
    assert bandit.decide(events("a"), at=NOON + kept) == first
    assert bandit.decide(events("a"), at=NOON + kept + 0.001) != first
    stats = bandit.stats(NOON)
    assert (stats["shown"], stats["repeated"], stats["remembered"]) == (2, 1, 1)


@pytest.mark.parametrize(("policy", "low", "high"), [("thompson", 0, 80), ("adaptive", 160, 400)])
def test_only_adaptive_does_not_bury_a_new_ad_whose_clicks_are_on_the_way(policy, low, high):
    bandit = Bandit(["old"], policy=policy, seed=1)
    bandit.decide(events(*range(1000)), at=NOON)
    bandit.feedback(events(*range(0, 1000, 10)), at=NOON + 17)
    bandit.set(arms=["old", "new"])
    bandit.decide(events(*range(1000, 1600)), at=NOON + 27)
    waiting = bandit.decide(events(*range(1600, 2000)), at=NOON + 29)
    assert low <= Counter(decision["arm"] for decision in waiting)["new"] < high
