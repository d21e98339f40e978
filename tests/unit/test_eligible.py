"""The eligible ads that a decision's record names."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.campaign import Campaign
from worker.core.eligible import EligibleWriter, as_ranges, read_ranges
from worker.core.model import NO_ARM, UNIT_WEIGHT, Decision, Impression, Show

NOON = 1_800_000_000_000
MANY = [f"ad-{number}" for number in range(2000)]


def writer(arms="ABCD", defined_at=NOON - 10_000, **terms):
    return EligibleWriter(Campaign(name="c", generation=1, arms=list(arms), **terms), defined_at)


def fields(writer, *lists, at=NOON, arm=0, is_new=True, first_read_at=None):
    """Of the decisions for impressions with these `eligible_arms`."""
    written = []
    for offset, names in enumerate(lists):
        rival = NO_ARM if names is None else arm
        show = Show(arm, 1, False, rival, UNIT_WEIGHT, (), "uniform", False, False, at, 1000, at)
        decision = Decision((show,), *(first_read_at or (0, offset)))
        written.append(
            writer.fields(Impression("", b"", 0, offset, at, at, names), decision, is_new)
        )
    return [json.loads(b"{%b}" % each[1:]) for each in written]


@given(st.sets(st.integers(0, 40), min_size=1))
def test_ranges_are_read_back(numbers):
    assert read_ranges(as_ranges(numbers)) == sorted(numbers)


def test_only_running_ads_are_eligible():
    paused = writer("ABCDE", paused=["B"], removed=["E"])
    assert fields(paused, None, None) == [{"eligible": "0,2-3"}] * 2
    listed, every = fields(paused, ["D", "B", "nobody", "E", "A", "A"], None)
    assert (read_ranges(listed["eligible"]), every) == ([0, 3], {"eligible": "0,2-3"})
    assert fields(paused, [], ["B"], arm=NO_ARM) == [{}, {}]
    assert fields(writer("A", paused=["A"]), None, arm=NO_ARM) == [{}]


def test_a_decision_that_is_published_again_has_the_flights_of_its_own_time():
    flights = writer(flights={"B": {"ends": NOON}, "D": {"starts": NOON}})
    assert fields(flights, None) == [{"eligible": "0,2-3"}]
    again = fields(flights, None, ["A", "B", "D"], at=NOON - 1, is_new=False)
    assert again == [{"eligible": "0-2"}, {"eligible": "0,1"}]


@pytest.mark.parametrize("defined_at", [NOON, NOON + 1, math.inf])
def test_nothing_is_guessed_about_a_decision_from_before_a_change(defined_at):
    changed = writer(defined_at=defined_at)
    assert fields(changed, None, ["A"], is_new=False) == [{}, {}]
    assert fields(changed, None, ["A"]) == [{"eligible": "0-3"}, {"eligible": "0"}]


@pytest.mark.parametrize("first_read_at", [(0, 7), (1, 1)])
def test_a_repeated_id_does_not_lend_its_own_list_to_the_first_decision(first_read_at):
    repeats = fields(writer(), None, ["A", "B"], is_new=False, first_read_at=first_read_at)
    assert repeats == [{"eligible": "0-3"}, {}]


def test_two_thousand_ads_take_a_few_bytes():
    every, nearly_all = fields(writer(MANY), None, MANY[:7] + MANY[8:])
    assert (every, nearly_all) == ({"eligible": "0-1999"}, {"eligible": "0-6,8-1999"})


def test_scattered_ads_are_listed_once_a_second_and_again_after_a_failure():
    scattered = writer(MANY, paused=MANY[1::2])
    first, second = fields(scattered, None, None)
    assert read_ranges(first["eligible"]) == list(range(0, 2000, 2))
    assert second == {"eligible_key": first["eligible_key"]}
    assert fields(scattered, None, at=NOON + 999) == [second]
    assert fields(scattered, None, None, at=NOON + 999, is_new=False) == [first, second]
    assert fields(scattered, None, at=NOON + 2000) == [first]
    assert fields(writer(MANY, paused=MANY[2::2]), None, None)[1] != second
