"""Which of a page's ads some feedback is for."""

import json
from itertools import permutations

import pytest
from msgspec.structs import replace

from adbandit import Bandit
from schemas.events import Decision as DecisionRecord
from worker.core.changes import Changes
from worker.core.feedback import apply_feedback
from worker.core.model import Decision, Feedback
from worker.core.records import read_shows
from worker.store.packed_decisions import pack_decisions, unpack_decision

NOON = 1_772_366_400


class Page:
    def __init__(self, slots=3, **impression):
        self.bandit = Bandit(["A", "B", "C", "D"], goal="revenue", seed=1)
        asked = {"impression_id": "p", "slots": slots} | impression
        [self.decision] = self.bandit.decide([asked], NOON)
        self.arms = self.decision.get("arms") or [self.decision["arm"]]

    def send(self, *events, after=1):
        self.bandit.feedback([{"impression_id": "p"} | event for event in events], NOON + after)
        self.stats = self.bandit.stats(NOON + after)
        self.warnings = " ".join(self.stats["warnings"])

    def by_slot(self, measure):
        counts = {arm["arm"]: arm[measure] for arm in self.stats["arms"]}
        return [counts[arm] for arm in self.arms]


def order(value, **fields):
    return {"type": "conversion", "value": value} | fields


@pytest.mark.parametrize("slots", [(None, None), (2, 3), ("1", "2"), (0, 99), ("top", "side")])
def test_feedback_goes_to_the_ad_that_it_names(slots):
    page = Page()
    second, third = ({"arm": a, "slot": s} for a, s in zip(page.arms[1:], slots, strict=True))
    page.send(second, order(40, **second), third | {"type": "not_shown"})
    assert page.by_slot("shown") == [1, 1, 0]
    assert page.by_slot("clicks") == [0, 1, 0]
    assert page.by_slot("revenue") == [0, 40, 0]
    assert page.warnings == ""


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("kind", ["click", "conversion", "not_shown"])
def test_an_ad_that_was_not_on_the_page_changes_no_other(slots, kind):
    page = Page(slots)
    page.send(*({"type": kind, "arm": arm} for arm in [min({*"ABCD"} - {*page.arms}), "Z"]))
    assert [page.stats[key] for key in ("shown", "clicks", "conversions")] == [slots, 0, 0]
    assert "2 records whose `arm` was not in the decision" in page.warnings


def test_a_slot_and_an_arm_that_disagree_credit_neither():
    page = Page()
    page.send({"arm": page.arms[0], "slot": 3})
    assert page.stats["clicks"] == 0 and "not in that `slot`" in page.warnings


def test_a_copy_of_the_decision_names_an_ad_only_by_its_slot():
    page = Page()
    page.send(page.decision | {"slot": 3}, page.decision)
    assert page.by_slot("clicks") == [0, 0, 1] and "1 click that named neither" in page.warnings


def test_a_click_that_names_no_ad_among_several_is_not_credited():
    page = Page()
    page.send(*[{}, {"slot": None, "arm": ""}] * 10)
    assert (page.stats["clicks"], page.stats["click_outcomes"]["unmatched"]) == (0, 20)
    [warning] = page.stats["warnings"]
    assert "20 clicks that named neither `slot` nor `arm`" in warning


def test_a_page_that_got_one_ad_needs_no_name():
    page = Page(eligible_arms=["C"])
    page.send({}, order(5))
    assert (page.by_slot("clicks"), page.by_slot("revenue"), page.warnings) == ([1], [5], "")


@pytest.mark.parametrize(
    ("clicked", "revenue"),
    [([], [0, 0, 0]), ([3], [0, 0, 40]), ([2, 2], [0, 40, 0]), ([1, 3], [0] * 3)],
)
def test_an_order_that_names_no_ad_goes_to_the_only_click_in_any_order(clicked, revenue):
    for events in permutations([order(40), *({"slot": slot} for slot in clicked)]):
        page = Page()
        page.send(*events)
        assert page.by_slot("revenue") == revenue
        assert page.stats["conversion_outcomes"]["unmatched"] == (not any(revenue))
        assert ("1 order that named neither" in page.warnings) == (not any(revenue))


def test_such_an_order_may_come_hours_later_and_counts_once_beside_a_copy_that_names_the_ad():
    page = Page()
    page.send({"slot": 2})
    page.send(order(40, event_id=7), order(40, event_id=7, slot=2), after=7200)
    assert page.by_slot("revenue") == [0, 40, 0]
    assert page.stats["conversion_outcomes"]["duplicate"] == 1


def test_a_not_shown_for_one_ad_of_an_earlier_decision_takes_nothing_from_the_next():
    bandit = Bandit(["A", "B", "C"])
    bandit.feedback([{"impression_id": "p", "type": "not_shown", "arm": "A"}], NOON)
    bandit.decide([{"impression_id": "p", "slots": 3}], NOON)
    assert bandit.stats(NOON)["shown"] == 3


@pytest.mark.parametrize("zero", [0, 0.0, "0"])
@pytest.mark.parametrize("kind", ["click", "conversion", "not_shown"])
def test_a_sender_that_counts_from_zero_is_told_so(zero, kind):
    page = Page()
    with pytest.raises(ValueError, match=r"slot: must be at least 1.*send arm"):
        page.send({"slot": zero, "type": kind})
    page.send({"slot": 1})
    assert "seems to count from 0" in page.warnings and "send `arm`" in page.warnings


@pytest.mark.parametrize(("is_of_0_2_0", "clicked"), [(True, [0]), (False, [])])
def test_a_decision_keeps_the_rule_that_it_was_made_under(is_of_0_2_0, clicked):
    record = Page().decision
    if is_of_0_2_0:
        del record["needs_slot"]
    shows = read_shows(DecisionRecord.model_validate_json(json.dumps(record)))
    made = Decision(tuple(replace(show, arm=show.slot) for show in shows), 0, 0)
    stored = unpack_decision(pack_decisions({b"p": made})[1])
    click = Feedback(b"p", 0, 0, 1000 * NOON, "click", 1000 * NOON, 1000 * NOON)
    for decision in (made, stored):
        assert apply_feedback(decision, click, Changes()).clicked == clicked
