"""Reading attributes, giving their values counters, and counting them in pairs."""

from collections import Counter
from itertools import combinations_with_replacement, count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbandit import Bandit
from tests.support.aged import attributes_of
from tests.unit.test_rules import NOON, events
from worker.core import table
from worker.core.changes import viewer_rows
from worker.core.table import Pairs

CONTEXT = {"device": "category", "age": [18, 25.5], "geo.country": "category"}
ODD = [None, "", [], ["phone"], {"a": 1}, float("nan"), float("inf"), "x" * 201]
IDS = count()


def uniform(context=CONTEXT, arms="AB"):
    """Its fits cost nothing, and it counts as any other policy does."""
    return Bandit(list(arms), policy="uniform", context=context, seed=1)


def decide(bandit, *viewers):
    return bandit.decide([{"impression_id": next(IDS)} | viewer for viewer in viewers], at=NOON)


def folded(bandit):
    return bandit._store.tally.as_of(NOON)


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        ({"device": "Phone", "email": "a@example.com"}, {"device": "Phone"}),
        ({"device": True, "age": True}, {"device": "true"}),
        ({"device": 7.0, "age": 17.9}, {"device": "7", "age": "under 18"}),
        ({"device": 'a "b"\n\\', "age": 18}, {"device": 'a "b"\n\\', "age": "18 to 25.5"}),
        ({"age": " 25.5 "}, {"age": "25.5 or more"}),
        ({"age": np.int64(20)}, {"age": "18 to 25.5"}),
        ({"geo.country": "DE"}, {"geo.country": "DE"}),
        ({"geo": {"country": "DE"}, "segment": "de", "age": "old"}, None),
        ({"device": "tv", "age": object(), "other": "\ud83d"}, {"device": "tv"}),
        ({"age": 10**400}, None),
        *(({"device": odd, "age": odd}, None) for odd in ODD),
        *((odd, None) for odd in [*ODD, 7, '{"device": "tv"}', object()]),
    ],
)
def test_a_decision_has_the_declared_values_and_an_odd_one_is_unknown(sent, read):
    [decision] = decide(uniform(), {"context": sent})
    assert decision["arm"] and (decision.get("context"), decision["segment"]) == (read, None)


def test_viewers_who_are_alike_do_not_share_a_dict():
    one, other = decide(uniform(arms="A"), *[{"context": {"device": "tv"}, "segment": "de"}] * 2)
    one["context"].clear()
    assert (other["context"], other["segment"]) == ({"device": "tv"}, "de")


@pytest.mark.parametrize(("times", "most_missed"), [(1, 1), (100, 100)])
def test_junk_segments_that_come_first_do_not_keep_real_ones_out(times, most_missed):
    bandit = uniform({})
    for number in range(64):
        decide(bandit, *[{"segment": f"junk {number}"}] * times)
    real = ["de", "fr", "it"]
    counted = Counter(
        decision["segment"]
        for _ in range(150)
        for decision in decide(bandit, *({"segment": name} for name in real))
    )
    assert all(counted[name] >= 150 - most_missed for name in real)


def test_the_commonest_values_of_a_batch_get_the_free_counters():
    names = [*map(str, range(100)), "de", "de"]
    decisions = decide(uniform({}), *({"segment": name} for name in names))
    assert [d["segment"] for d in decisions if d["segment"]] == [*names[:15], "de", "de"]


def test_an_attribute_that_never_repeats_takes_bounded_room_and_harms_no_other():
    bandit = uniform({"user": "category", "device": "category"})
    for first in range(0, 20_000, 500):
        users = range(first, first + 500)
        decisions = decide(bandit, *({"context": {"user": n, "device": n % 3}} for n in users))
    tally = folded(bandit)
    assert len(tally.values.names) == 16 + 3 and len(tally.pairs) <= 2 * 16 + 2 * 3
    assert len(bandit._store.waiting.counts) <= 4096
    assert decisions[-1]["context"] == {"device": str(19_999 % 3)}


def test_changed_attributes_hold_from_the_next_impression_and_old_shows_keep_theirs():
    bandit, viewer = uniform(arms="A"), {"context": {"device": "tv", "age": 20}}
    [old] = decide(bandit, viewer)
    bandit.set(context={"age": np.array([30])})
    assert decide(bandit, viewer)[0]["context"] == {"age": "under 30"}
    bandit.set(context={})
    assert "context" not in decide(bandit, viewer)[0]
    assert bandit.decide(events(old["impression_id"]), at=NOON) == [old]
    bandit.feedback(events(old["impression_id"]), at=NOON)
    assert folded(bandit).pairs.rows("value", "other", "shown", "clicks") == [
        [1, 1, 1, 1],
        [1, 2, 1, 1],
        [2, 2, 1, 1],
        [3, 3, 1, 0],
    ]


def test_pairs_do_not_pile_up_under_a_policy_that_never_folds():
    bandit, rng = uniform(attributes_of(32)), np.random.default_rng(0)
    for _ in range(40):
        rows = rng.integers(4, size=(50, 32)).tolist()
        decide(bandit, *({"context": dict(zip(attributes_of(32), r, strict=True))} for r in rows))
    assert sum(map(len, bandit._store.tally.recent_pairs)) <= 500_000
    assert folded(bandit).pairs["shown"].sum() == 2000 * 32 * 33 // 2


VIEWERS = st.dictionaries(
    st.tuples(
        st.integers(0, 1),
        st.sampled_from([0, 1, 1999]),
        st.sets(st.integers(1, 4) | st.just(2000), min_size=1).map(frozenset),
    ).map(lambda each: (*each[:2], *sorted(each[2]))),
    st.integers(-3, 3),
    min_size=1,
)


@given(VIEWERS, st.sampled_from([15, 1_000_000]))
def test_viewers_become_the_pairs_that_a_plain_loop_finds(viewers, at_once):
    expected = {}
    for (measure, arm, *context), amount in viewers.items():
        for pair in combinations_with_replacement(context, 2):
            expected.setdefault((arm, *pair), [0, 0])[measure] += amount
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "ROWS_AT_ONCE", at_once)
        found = Pairs.of_viewers(viewer_rows(viewers)).rows(
            "arm", "value", "other", "shown", "clicks"
        )
    assert found == sorted([*cell, *sums] for cell, sums in expected.items() if any(sums))
