"""Values and their pairs in Redis."""

import numpy as np

from schemas.campaign import Campaign
from schemas.limits import MAX_ARMS, MAX_ATTRIBUTES
from tests.store.bench import ARMS, Bench, attend
from tests.support.aged import aged_tally, attributes_of, write_history
from worker.core.context import Values
from worker.learner.pupil import Pupil
from worker.store.counting import transact
from worker.store.definitions import Definitions
from worker.store.ledger import pack_values
from worker.store.scripts import MOST_IDS_PER_CALL
from worker.store.states import read_states


def viewers(bench, count, first=0):
    """Nearly all of them differ."""
    names, now = list(bench.campaign.context), bench.now()
    rows = np.random.default_rng(first).integers(5, size=(count, len(names))).tolist()
    return [
        bench.impression(str(n), n % 3, now, context=dict(zip(names, row, strict=True)))
        for n, row in enumerate(rows, start=first)
    ]


def pairs_of(bench):
    return bench.state().as_last_written().pairs


def test_a_batch_of_different_viewers_takes_a_few_fields(connection):
    bench = Bench(connection, context=attributes_of(7))
    bench.decide(*viewers(bench, MOST_IDS_PER_CALL))
    assert connection.command("HLEN", bench.key("recent")) == 3 + 2
    unfolded = pairs_of(bench)
    assert unfolded["shown"].sum() == MOST_IDS_PER_CALL * 7 * 8 // 2
    bench.fold()
    assert not bench.state().recent_fields and pairs_of(bench).equals(unfolded)


def test_equal_batches_add_up_also_across_a_fold(connection):
    bench = Bench(connection)
    for id_ in "ab":
        bench.decide(bench.impression(id_, segment="de"))
    read = bench.state()
    bench.decide(bench.impression("c", segment="de"))
    bench.fold(read)
    assert pairs_of(bench).rows("arm", "value", "other", "shown", "clicks") == [[0, 1, 1, 3, 0]]
    bench.feedback(*(bench.click(id_, "not_shown") for id_ in "abc"))
    bench.fold()
    assert not len(pairs_of(bench)) and bench.state().starts["pairs"] == []


def test_the_most_attributes_arms_and_rivals_fit_the_largest_calls(connection):
    bench = Bench(connection, context=attributes_of(MAX_ATTRIBUTES))
    bench.decide(*viewers(bench, 100, first=10_000))
    wider = bench.campaign.revised(arms=[*bench.campaign.arms, *map(str, range(3, MAX_ARMS))])
    Definitions(connection).save(wider, bench.campaign)
    bench.campaign, now, ids = wider, bench.now(), range(MOST_IDS_PER_CALL)
    bench.handle = bench.another_worker()
    viewer = {"context": dict.fromkeys(wider.context, 1), "weight": 5}
    impressions = [bench.impression(str(n), n, now, rival=1999 - n, **viewer) for n in ids]
    decisions = bench.decide(*impressions)
    assert len(decisions[0].show.context) == MAX_ATTRIBUTES
    assert bench.decide(*impressions) == decisions
    assert bench.feedback(*(bench.click(str(n), at=now) for n in ids)) == {"credited": len(ids)}
    bench.fold()
    tally = bench.state().tally
    assert tally.pairs["clicks"].sum() == len(ids) * 32 * 33 // 2
    # Each click wins 100000000 points, which Redis must not take for 1e+8.
    assert tally.timeline["wins"].sum() == len(ids) * 10**8


def test_large_pairs_are_read_in_steps_and_anew_if_a_fold_comes_between(connection, monkeypatch):
    bench, call, folds = Bench(connection, context=attributes_of(1)), connection.call, []
    tally = aged_tally(ARMS, bench.now() // 1000, segments=0, attributes=32)
    write_history(connection, [bench.campaign.name], tally)
    assert pairs_of(bench).equals(tally.pairs)
    bench.decide(bench.impression("a", arm=2, context={"a0": "v0"}))

    def after_a_fold(*words):
        if words[-1] == "pairs:2" and not folds:
            folds.append(1)
            bench.fold()
        return call(*words)

    monkeypatch.setattr(connection, "call", after_a_fold)
    assert pairs_of(bench)["shown"].sum() == tally.pairs["shown"].sum() + 1 and folds


def test_a_reader_with_an_older_definition_sees_no_newer_arm_or_rival(connection):
    bench = Bench(connection)
    bench.decide(bench.impression("a", 0, rival=2), bench.impression("b", 2, segment="de"))
    bench.feedback(bench.click("a"))
    older = Campaign(name=bench.campaign.name, generation=1, arms=["A", "B"])
    tally = read_states(connection, [older])[0].as_last_written()
    assert tally.timeline.rows("arm", "rival", "clicks") == [[0, 0, 1]] and not len(tally.pairs)


def test_a_worker_takes_up_values_that_a_repair_has_numbered_anew(connection):
    bench = Bench(connection)
    bench.decide(bench.impression("a", segment="de"), bench.impression("b", segment="fr"))
    swapped = pack_values(Values(reversed(bench.state().tally.values.names)))
    connection.command("HSET", bench.key("ledger"), *(w for f in swapped.items() for w in f))
    assert bench.decide(bench.impression("c", segment="de"))[0].show.context == (2,)
    connection.command("HDEL", bench.key("ledger"), *swapped)
    assert bench.decide(bench.impression("d", segment="de"))[0].show.context == (1,)


def test_a_value_placed_by_a_call_that_is_refused_gets_its_place_again(connection):
    bench = Bench(connection)
    bench.decide(bench.impression("known", segment="de"))
    # The repeated id makes the first call fail, after the second was prepared on top of it.
    first = bench.deciding(bench.impression("known"), bench.impression("a", segment="fr"))
    second = bench.deciding(bench.impression("b", segment="it"))
    list(transact(connection, iter([[first], [second]])))
    assert [label for _, label in bench.state().tally.values.names] == ["de", "fr", "it"]
    assert pairs_of(bench).rows("value", "shown") == [[1, 1], [2, 1], [3, 1]]


def test_many_viewers_are_folded_at_once(connection):
    bench = Bench(connection, context=attributes_of(7))
    pupil = Pupil(connection, bench.campaign.name)
    for first, folded in ((0, False), (1000, False), (2000, True)):
        bench.decide(*viewers(bench, 900, first))
        attend(connection, pupil)
        assert (not bench.state().recent_fields) == folded
