"""Tables that a worker reads and folds in pieces. Here a piece is a few rows, and not 50,000."""

import numpy as np
import pytest

from schemas.limits import MAX_SLOTS
from tests.store.bench import ARMS, Bench
from tests.support.aged import attributes_of
from worker.core import table
from worker.core.chances import Scope
from worker.core.table import Pairs, Table
from worker.model.condensing import condensed
from worker.model.goal import as_clicks
from worker.model.levels import Levels
from worker.model.positions import in_one_position
from worker.policies import POLICIES
from worker.store import folds, merging, slices, states, tables
from worker.store.connection import pairs
from worker.store.definitions import Definitions
from worker.store.keys import folding_key
from worker.store.recent import pack_cell
from worker.store.slices import pack_table, pack_tables
from worker.store.states import read_for_fits, read_for_fold


@pytest.fixture
def small_pieces(monkeypatch):
    for module in (table, merging, slices, states):
        monkeypatch.setattr(module, "ROWS_AT_ONCE", 40)
    monkeypatch.setattr(tables, "MOST_BYTES_PER_CALL", 500)


@pytest.fixture
def bench(connection):
    return Bench(connection, context=attributes_of(4), goal="revenue", window="1d")


def play(bench, numbers, slots=6):
    """Pages with users, clicks and orders, in which ads may repeat."""
    rng, now = np.random.default_rng(numbers[0]), bench.now()
    impressions, feedback = [], []
    for n in numbers:
        context = dict(zip(bench.campaign.context, rng.integers(3, size=4).tolist(), strict=True))
        arm, *later = rng.integers(len(ARMS), size=slots).tolist()
        page = {"cohort": 1 + n % 5, "later_slots": tuple((a, 0.5, -1, 1000) for a in later)}
        impressions.append(bench.impression(str(n), arm, now, context=context, **page))
        slot = int(min(rng.zipf(1.5), slots))
        feedback.append(bench.click(str(n), at=now, slot=slot))
        feedback.append(bench.click(str(n), "conversion", now, slot=slot, value=10 ** (n % 7)))
    bench.decide(*impressions)
    bench.feedback(*feedback[: len(feedback) // 2])


def stored(bench):
    fields = pairs(bench.redis.command("HGETALL", bench.key("tables")))
    return {field.decode(): value for field, value in fields.items()}


def is_set_aside(bench):
    return bench.redis.command("EXISTS", folding_key(bench.redis.namespace, bench.campaign.name))


@pytest.mark.usefixtures("small_pieces")
def test_a_fold_in_pieces_stores_what_a_fold_in_memory_gives(bench, clock):
    # The last wait merges all the periods before it.
    for number, wait in enumerate([1, 1, 3, 10, 10, 600, 10**7, 0]):
        play(bench, range(60 * number, 60 * number + 60))
        expected = pack_tables(bench.state().as_last_written())
        bench.fold()
        assert stored(bench) == expected and not is_set_aside(bench)
        clock.advance(1000 * wait)
    tally = bench.state().tally
    assert tally.pairs["shown"].sum() == 480 * 6 * 10 and tally.cohorts["shown"].sum() == 480 * 6


@pytest.mark.usefixtures("small_pieces")
def test_a_fold_that_is_interrupted_changes_nothing_and_is_cleared_away(bench, monkeypatch):
    play(bench, range(60))
    before, call = bench.state(), bench.redis.call

    def dying(name, *arguments):
        if name == "fold":
            raise KeyboardInterrupt
        return call(name, *arguments)

    for clear in (bench.fold, lambda: Definitions(bench.redis).remove(bench.campaign)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(bench.redis, "call", dying)
            play(bench, range(before.remembered, before.remembered + 60))
            before, tables_before = bench.state(), stored(bench)
            bench.fold()
        assert is_set_aside(bench) and stored(bench) == tables_before
        assert bench.state().recent_fields == before.recent_fields
        clear()
        assert not is_set_aside(bench)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("calls_before", [0, 1, 3])
def test_two_large_folds_at_once_count_everything_once(bench, monkeypatch, calls_before):
    play(bench, range(60))
    expected, call, calls = (
        pack_tables(bench.state().as_last_written()),
        bench.redis.call,
        [],
    )

    def overtaken(name, *arguments):
        calls.append(name)
        if name == "set_aside" and calls.count(name) == calls_before + 1:
            bench.fold()
        return call(name, *arguments)

    monkeypatch.setattr(bench.redis, "call", overtaken)
    bench.fold()
    assert "fold" in calls and stored(bench) == expected
    assert not bench.state().recent_fields and not is_set_aside(bench)


def test_a_backlog_of_counts_takes_several_folds_and_the_viewers_wait(bench):
    play(bench, range(10))
    now, counts = bench.now() // 1000, 110_000
    cells = [pack_cell(0, now - n, *[0] * 9) for n in range(1, counts + 1)]
    for first in range(0, counts, 10_000):
        fields = (word for cell in cells[first : first + 10_000] for word in (cell, 1))
        bench.redis.command("HSET", bench.key("recent"), *fields)
    assert len(read_for_fold(bench.redis, bench.campaign).recent_fields) == 100_000
    assert folds.compact(bench.redis, bench.campaign) and not bench.state().starts["pairs"]
    assert not folds.compact(bench.redis, bench.campaign) and not bench.state().recent_fields
    tally = bench.state().tally
    assert tally.timeline["shown"].sum() == counts + 60 and tally.pairs["shown"].sum() == 600


def test_a_fit_from_pieces_reads_the_same_sums(bench, clock, request):
    for number in range(3):
        bench.fold()
        play(bench, range(200 * number, 200 * number + 200))
        clock.advance(5000)

    def sums():
        [state] = read_for_fits(bench.redis, [bench.campaign], POLICIES["adaptive"].reads)
        tally, scope = state.as_last_written(), Scope.of(bench.campaign)
        view = in_one_position(as_clicks(tally, "conversions").tally, 1 / np.arange(1, 8))
        levels = Levels(condensed(view), scope.active, scope.attributes)
        return bool(tally.timeline_pieces and tally.pairs_pieces), levels

    whole = sums()
    request.getfixturevalue("small_pieces")
    in_pieces = sums()
    assert (whole[0], in_pieces[0], whole[1].count) == (False, True, 16)
    for name in ("shows", "clicks", "arm_shows", "arm_clicks", "shares"):
        assert getattr(in_pieces[1], name) == pytest.approx(getattr(whole[1], name), abs=1e-6)


def test_pairs_by_slot_and_cohorts_in_one_slice_open_as_the_release_stored_them(bench):
    slots = np.arange(1, MAX_SLOTS + 1)
    play(bench, range(1), slots=1)
    bench.fold()
    by_slot = Pairs.of(MAX_SLOTS, arm=1, value=1, other=2, slot=slots, tracked=1, shown=10)
    cohorts = Table.of(2, arm=[0, 1], cohort=[7, 1], slot=1, tracked=1, shown=100)
    for name, rows in (("pairs", by_slot), ("cohorts", cohorts)):
        for field, value in pack_table(name, rows).items():
            bench.redis.command("HSET", bench.key("tables"), field, value)
    opened = bench.state().as_last_written()
    depth = 10 * sum(round(100 * (1 - (slot / 3) ** -0.7)) for slot in range(3, 21))
    assert opened.pairs.rows("slot", "shown", "depth") == [[1, 10, 0], [2, 10, 0], [3, 180, depth]]
    assert opened.cohorts.rows("cohort", "arm", "shown") == [[1, 1, 100], [7, 0, 100]]
    play(bench, range(1, 21))
    expected = bench.state().as_last_written()
    bench.fold()
    folded = bench.state().as_last_written()
    assert folded.pairs.equals(expected.pairs) and folded.cohorts.equals(expected.cohorts)
    assert folded.cohorts["shown"].sum() == 200 + 20 * 6
