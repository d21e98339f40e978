"""Which conversions count, and for how much."""

import random
from itertools import permutations

import pytest
from msgspec.structs import replace

from adbandit import Bandit
from schemas.limits import MAX_ORDERS
from schemas.reading.event_format import EventFormat
from schemas.reading.parser import Parser
from worker.core.changes import Changes
from worker.core.feedback import apply_feedback
from worker.core.model import Decision, Feedback, Show

NOON, HOUR = 1_772_366_400, 3600


def order(value=None, **fields):
    return {"impression_id": "a", "type": "conversion", "value": value} | fields


def shop(**terms):
    bandit = Bandit(["A"], **{"goal": "revenue"} | terms)
    bandit.decide([{"impression_id": "a"}], at=NOON)
    return bandit


def earned(bandit):
    totals = bandit._store.tally.totals
    return totals["conversions"].total(), totals["revenue"].total()


def test_each_event_id_counts_once_and_so_does_none():
    bandit = shop()
    first = [order(10, event_id=1), order(5, event_id="2"), order(1)]
    bandit.feedback(first, at=NOON + 1)
    bandit.feedback([order(99, event_id="1"), order(99), order(event_id=3)], at=NOON + 2)
    assert earned(bandit) == (4, 16_000_000)


@pytest.mark.parametrize(
    ("value", "millionths"),
    [("59.90", 59_900_000), (59.9, 59_900_000), (" 1e3 ", 10**9), (0.0000014, 1), (10**9, 10**15)],
)
def test_money_is_kept_in_whole_millionths(value, millionths):
    bandit = shop()
    bandit.feedback([order(value)], at=NOON)
    assert earned(bandit) == (1, millionths)


@pytest.mark.parametrize(
    "value", [-0.01, "NaN", float("inf"), 10**9 + 1, "1e999999999", "59,90", "$5", True, [5]]
)
def test_a_bad_value_is_refused_only_where_conversions_count(value):
    with pytest.raises(ValueError, match=r"feedback\[0\]: value: must be a"):
        shop().feedback([order(value)], at=NOON)
    clicks_only = shop(goal="clicks")
    clicks_only.feedback([order(value), {"impression_id": "a", "value": value}], at=NOON)
    assert (clicks_only.stats(NOON)["skipped"], clicks_only.stats(NOON)["clicks"]) == (1, 1)


@pytest.mark.parametrize(
    ("clicked", "arrives", "happened", "counts"),
    [
        (False, 1800, None, True),
        (False, 1801, None, False),
        (False, 2400, 1800, True),
        (False, 2401, 1800, False),
        (True, 2401, 1800, True),
        (True, 24 * HOUR, None, True),
        (True, 24 * HOUR + 1, None, False),
        (True, 24 * HOUR + 600, 24 * HOUR, True),
        (True, 24 * HOUR + 601, 24 * HOUR, False),
    ],
)
def test_only_a_click_opens_the_conversion_window(clicked, arrives, happened, counts):
    bandit = shop()
    bandit.feedback([{"impression_id": "a"}] * clicked, at=NOON + 5)
    bandit.decide([{"impression_id": "later"}], at=NOON + arrives)
    bandit.feedback([order(1, timestamp=happened and NOON + happened)], at=NOON + arrives)
    assert earned(bandit) == (counts, counts * 1_000_000)


def test_only_clicked_decisions_are_remembered_through_the_conversion_window():
    bandit = shop()
    bandit.decide([{"impression_id": n} for n in range(99)], at=NOON)
    bandit.feedback([{"impression_id": n} for n in range(2)], at=NOON)
    for hours, remembered in ((1, 2), (25, 0)):
        bandit.decide([{"impression_id": f"at {hours}"}], at=NOON + hours * HOUR)
        assert bandit.stats(NOON)["remembered"] == remembered + 1


def test_a_decision_keeps_the_conversion_window_that_it_was_made_with():
    bandit = shop(goal="clicks")
    bandit.set(goal="revenue")
    [second] = bandit.decide([{"impression_id": "b"}], at=NOON)
    bandit.set(goal="clicks")
    bandit.feedback([order(1), order(2, impression_id="b")], at=NOON)
    assert earned(bandit) == (1, 2_000_000)
    assert second["conversion_window_ends_at"] == "2026-03-02T12:00:00.000Z"


@pytest.mark.parametrize("policy", ["thompson", "ucb", "kl-ucb"])
def test_a_policy_that_counts_only_clicks_is_refused(policy):
    with pytest.raises(ValueError, match=f"{policy} counts only clicks"):
        Bandit(["A"], policy=policy, goal="conversions")
    Bandit(["A"], policy=policy, conversion_window="1h")


def test_a_sender_may_still_have_its_conversions_counted_as_clicks():
    parser = Parser(EventFormat(click_types=["conversion"], default_campaign="c"))
    assert parser.feedback(b'{"impression_id":1,"type":"conversion"}', 1).kind == "click"
    with pytest.raises(ValueError, match="'buy' is both"):
        EventFormat(click_types=["buy"], conversion_types=["Buy"])


def counted(records):
    first = Show(
        0, 0.5, False, 1, 1000, (1,), "adaptive", False, False, 0, 60_000, -1, 0, 1, 3, 10**6
    )
    first = replace(first, needs_slot=True)
    decision, changes = Decision((first, replace(first, arm=1, rival=0, slot=2)), 0, 0), Changes()
    for record in records:
        decision = apply_feedback(decision, record, changes) or decision
    sums = changes.cells, changes.viewers, changes.counts
    return [{key: n for key, n in each.items() if n} for each in sums]


def record(kind, second, slot=0, event_id="", value=0):
    at = 1000 * second
    return Feedback(b"", 0, 0, at, kind, at, at, False, slot, event_id, value)


@pytest.mark.parametrize("last", [record("not_shown", 3, slot=1), record("click", 50, slot=2)])
def test_the_order_of_reading_changes_no_count(last):
    records = [
        record("click", 9, 1),
        record("conversion", 500, 0, "x", 7),
        record("conversion", 20, 2, "x", 30),
        record("conversion", 400, 0, "y", 100),
        record("conversion", 300, 2, "y", 5),
        last,
    ]
    first, *others = map(counted, permutations(records))
    assert first[2]["outcome", "conversion_credited"] == 2
    assert all(other == first for other in others)


def test_past_the_limit_the_same_orders_count_in_any_order():
    records = [record("conversion", 5, 1, str(n % 130), n) for n in range(200)]
    first = counted(records)
    assert first[2]["outcome", "conversion_credited"] == MAX_ORDERS
    assert first == counted(random.Random(1).sample(records, len(records)))


def test_not_shown_takes_conversions_back():
    bandit = shop()
    bandit.feedback([order(3), {"impression_id": "a", "type": "not_shown"}], at=NOON)
    bandit.feedback([order(4, event_id=1)], at=NOON)
    assert earned(bandit) == (0, 0)


def two_shelves(dear_orders, usual_too=0):
    """Cheap has 400 orders of 20, and Dear a few of 4,000, from as many shows."""
    bandit = Bandit(["Cheap", "Dear"], goal="revenue", seed=1)
    decisions = bandit.decide([{"impression_id": n} for n in range(10_000)], at=NOON)
    for arm, values in (("Cheap", [20] * 400), ("Dear", [4000] * dear_orders + [20] * usual_too)):
        shown = (d["impression_id"] for d in decisions if d["arm"] == arm)
        bandit.feedback([order(v, impression_id=next(shown)) for v in values], at=NOON)
    report = bandit.stats(NOON + 25 * HOUR)
    later = bandit.decide([{"impression_id": f"later {n}"} for n in range(500)], NOON + 25 * HOUR)
    return report, sum(d["arm"] == "Dear" for d in later) / len(later)


def test_an_ad_that_sells_seldom_and_dear_is_not_capped_at_the_others_prices():
    report, share = two_shelves(6)
    assert report["leader"] == "Dear" and share > 0.9
    assert report["arms"][0]["like_for_like"] == pytest.approx(1600, rel=0.15)


def test_an_ad_whose_only_order_is_large_neither_wins_nor_is_beaten():
    report, share = two_shelves(1)
    assert report["verdict"] == "No winner yet. Dear cannot be ranked by one unusually large sale."
    assert report["arms"][1]["like_for_like"] is None and share < 0.1


def test_one_huge_order_among_usual_ones_draws_no_traffic():
    report, share = two_shelves(1, usual_too=50)
    assert report["leader"] == "Cheap" and share < 0.1


def test_an_ad_is_tried_until_its_orders_show_their_worth():
    bandit, dear_shows = Bandit(["Cheap", "Dear"], goal="revenue", seed=1), 0
    for tick in range(20):
        asked = [{"impression_id": f"{tick} {n}"} for n in range(500)]
        orders = []
        for n, decision in enumerate(bandit.decide(asked, at=NOON + 300 * tick)):
            dear_shows += (is_dear := decision["arm"] == "Dear")
            if (dear_shows % 400 if is_dear else n % 20) == 0:
                orders.append(order(2000 if is_dear else 20, **asked[n]))
        bandit.feedback(orders, at=NOON + 300 * tick)
    assert dear_shows > 5000
