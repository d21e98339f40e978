import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.limits import DAYS_KEPT
from tests.store.bench import ARMS, Bench
from tests.support.aged import aged_tally, write_history
from worker.core import periods
from worker.core.periods import DAY_SECONDS, by_day, by_period
from worker.core.table import Pairs, Table
from worker.store.connection import pairs
from worker.store.slices import Slice, as_table, pack_table, pack_tables, unpack_starts
from worker.store.states import read_states


def aged_bench(connection, folded_ago, **history):
    bench = Bench(connection)
    tally = aged_tally(ARMS, bench.now() // 1000 - folded_ago, **history)
    write_history(connection, [bench.campaign.name], tally)
    bench.decide(bench.impression("a", arm=1, segment="s-1"))
    return bench


def stored_tables(bench):
    fields = pairs(bench.redis.command("HGETALL", bench.key("tables")))
    return {field.decode(): value for field, value in fields.items()}


@pytest.mark.parametrize("folded_ago", [0, 30, 3600, 3 * DAY_SECONDS, 500 * DAY_SECONDS])
def test_a_fold_stores_what_folding_every_row_would(connection, folded_ago):
    bench = aged_bench(
        connection, folded_ago, segments=2, attributes=2, seconds=DAYS_KEPT * DAY_SECONDS
    )
    state = bench.state()
    tally, now = state.tally, state.fold_second
    tally.timeline = by_period(Table.joined(tally.timeline, *tally.recent), now)
    tally.days = by_day(Table.joined(tally.days, *tally.recent), now)
    tally.pairs = Pairs.joined(tally.pairs, *tally.recent_pairs).summed()
    bench.fold()
    assert stored_tables(bench) == pack_tables(tally)
    assert not bench.state().recent_fields


def test_a_fold_leaves_old_periods_unread_and_unwritten(connection, monkeypatch):
    bench = aged_bench(connection, folded_ago=30, segments=2)
    rows, unpacked, packed = len(bench.state().tally.timeline), [], []
    unpack, pack = Slice.unpack, Slice.pack
    monkeypatch.setattr(
        Slice, "unpack", lambda *a: unpacked.append(unpack(*a).records) or unpack(*a)
    )
    monkeypatch.setattr(Slice, "pack", lambda each: packed.append(each.records) or pack(each))
    bench.fold()
    # At the worst of times, two periods of each length merge, out of at least six.
    assert 0 < sum(map(len, packed)) <= sum(map(len, unpacked)) + 2 < rows / 2


def test_a_fit_reads_no_days_and_sorts_no_old_rows(connection, monkeypatch):
    bench, sorted_rows, summed = aged_bench(connection, folded_ago=30), [], Table.summed
    monkeypatch.setattr(periods, "_FEWEST_ROWS_TO_SPLIT", 100)
    [state] = read_states(connection, [bench.campaign], ["counts", "timeline"])
    assert not len(state.tally.days)
    monkeypatch.setattr(Table, "summed", lambda t: sorted_rows.append(len(t)) or summed(t))
    rows = len(state.as_last_written().timeline)
    assert 0 < sum(sorted_rows) < rows / 2


def test_a_fold_that_another_has_overtaken_changes_nothing(connection):
    bench = aged_bench(connection, folded_ago=3600, segments=2)
    outdated = bench.state()
    bench.fold()
    folded = stored_tables(bench)
    bench.fold(outdated)
    assert stored_tables(bench) == folded


EDGES = [2**bits - less for bits in (0, 7, 8, 15, 16, 31, 32) for less in (0, 1)]
AMOUNTS = st.sampled_from([*EDGES, *(-1 - edge for edge in EDGES)])
ROWS = st.lists(
    st.tuples(
        st.integers(0, 50) | st.integers(0, 10**8),
        st.sampled_from([0, 1, 1999]),
        st.integers(0, 1),
        st.integers(0, 1),
        st.sampled_from([0, 2000]),
        st.sampled_from([0, 131]),
        st.sampled_from([0, 20]),
        st.integers(0, 1),
        st.sampled_from([0, 32]),
        st.sampled_from([0, 440]),
        *[AMOUNTS] * len(Table.MEASURES),
    ),
    min_size=1,
).map(lambda rows: Table(dict(zip(Table.NAMES, np.array(rows).T, strict=True))))


@given(ROWS)
def test_any_table_is_read_as_it_was_written(rows):
    fields = pack_table("days", rows.summed())
    starts = unpack_starts(fields.pop("days"))
    assert (
        as_table(Table, [*map(Slice.unpack, starts, fields.values())]).rows()
        == rows.summed().rows()
    )


@given(ROWS, ROWS, st.integers(0, 10**8), st.integers(0, 100) | st.integers(0, 10**8))
def test_folding_only_what_changes_equals_folding_everything(old, recent, first, later):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(periods, "_FEWEST_ROWS_TO_SPLIT", 0)
        for folding in periods.FOLDINGS.values():
            table = folding.merge(old, first)
            whole = folding.merge(Table.joined(table, recent), first + later)
            assert folding.fold(table, recent, first + later).rows() == whole.rows()


def test_a_period_from_before_a_column_was_added_reads_it_as_zero():
    packed = b"shown:u2,arm:u1\n" + struct.pack("<HB", 300, 3)
    expected = Table.of(1, second=64, arm=3, shown=300)
    assert as_table(Table, [Slice.unpack(64, packed)]).rows() == expected.rows()


def test_only_a_newer_show_makes_old_periods_longer(connection, clock):
    bench = Bench(connection, window="1d")
    for number in range(10):
        bench.decide(bench.impression(f"i-{number}"))
        clock.advance(1000)
    bench.fold()
    periods = bench.state().as_last_written().timeline["second"].tolist()
    clock.advance(3_600_000)
    bench.feedback(bench.click("i-0"))
    bench.fold()
    assert bench.state().as_last_written().timeline["second"].tolist() == periods
    bench.decide(bench.impression("later"))
    assert len(bench.state().as_last_written().timeline) <= 3 < len(periods)
