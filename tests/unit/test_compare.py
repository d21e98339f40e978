"""What an audit says of each part of a tally that differs."""

import pytest

from worker.core.changes import Changes
from worker.core.context import Values
from worker.core.model import Show
from worker.core.table import Pairs, Table
from worker.core.tally import Tally
from worker.replay.compare import compare

PERIOD = "in the period from 1970-01-01T00:01:40.000Z"


def tally():
    show = Show(0, 0.5, False, 1, 2000, (1, 2), "adaptive", False, False, 100_000, 1000, 0)
    changes, made = Changes(), Tally(["A", "B"], Values([("segment", "de"), ("device", "tv")]))
    changes.add_shows(show, 3)
    changes.add_clicks(show)
    changes.add_delay(0, 1)
    made.add(changes)
    return made.as_of(100)


@pytest.mark.parametrize("from_second", [0, 50])
def test_weights_and_wins_are_compared(from_second):
    held, cell = tally(), {"second": 100, "restricted": 1}
    held.add_rows(Table.of(2, **cell, rival=[0, 2], extra_weight=[-1, 0], wins=[0, 1]))
    assert compare(held, tally(), from_second) == [
        (f"extra_weight of A {PERIOD}, with some ads not eligible", 2999, 3000),
        (f"wins of A against B {PERIOD}, with some ads not eligible", 250_001, 250_000),
    ]


@pytest.mark.parametrize(
    ("other", "shown", "from_second", "found"),
    [
        (2, 1, 0, [("shown of A with segment de and device tv", 4, 3)]),
        (9, 1, 0, [("shown of A with segment de and value 9", 1, 0)]),
        (2, -1, 50, [("shown of A with segment de and device tv", 2, 3)]),
        (1, 1, 50, [("shown of A with any segment", 4, 3)]),
    ],
)
def test_pairs_are_compared_exactly_or_else_with_bounds(other, shown, from_second, found):
    held = tally()
    held.recent_pairs.append(Pairs.of(1, value=1, other=other, shown=shown))
    assert compare(held, tally(), from_second) == found


def test_a_partial_recount_may_have_fewer_pairs():
    partial = tally()
    partial.pairs = Pairs.of()
    assert compare(tally(), partial, from_second=50) == []


def test_delays_are_compared_by_arm_unless_they_come_from_format_v1():
    held = tally()
    held.counts["delay", "1/1"] = held.counts.pop(("delay", "1/0"))
    assert compare(held, tally()) == [
        ("clicks of A delayed from 1 s", 0, 1),
        ("clicks of B delayed from 1 s", 1, 0),
    ]
    held.counts["delay", "1"] = held.counts.pop(("delay", "1/1"))
    assert compare(held, tally()) == []
    held.counts["delay", "1"] += 1
    assert compare(held, tally()) == [("clicks delayed from 1 s", 2, 1)]
