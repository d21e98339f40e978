"""Records that wait in a worker's memory."""

import math

from worker.kafka.types import MAX_BATCH_BYTES, Record
from worker.pipeline.backlog import Backlog


def records(offsets, partition=0, size=10):
    return [Record("t", partition, offset, 0, None, b"x" * size) for offset in offsets]


def backlog_of(most_bytes=10**9, **waiting):
    backlog = Backlog(most_bytes)
    for name, left in waiting.items():
        backlog.end_turn(name, 0, left, 0)
    return backlog


def drained(backlog):
    found = {}
    while turns := backlog.turns():
        for name, turn in turns.items():
            found.setdefault(name, []).extend(turn)
            backlog.end_turn(name, len(turn), [], 0)
    return found


def test_a_campaigns_records_keep_their_order_however_its_turns_end():
    backlog = backlog_of(a=records(range(50)))
    backlog.add("a", records(range(50, 90)))
    [turn] = backlog.turns().values()
    backlog.end_turn("a", len(turn), turn[3:], 0)
    assert drained(backlog) == {"a": records(range(3, 90))}
    assert not backlog.campaigns and backlog.seconds_to_next_turn() == math.inf


def test_a_turn_that_never_ends_loses_nothing():
    backlog = backlog_of(a=records(range(20)))
    assert backlog.turns() == backlog.turns()
    assert drained(backlog) == {"a": records(range(20))}


def test_turns_grow_for_as_long_as_they_are_finished():
    backlog, sizes = backlog_of(a=records(range(1000))), []
    for finished in (8, 16, 5, 0, 0):
        [turn] = backlog.turns().values()
        sizes.append(len(turn))
        backlog.end_turn("a", len(turn), turn[finished:], 0)
    assert sizes == [8, 16, 32, 10, 8]


def test_large_records_take_a_batch_at_a_time_and_each_campaign_gets_its_turn():
    waiting = {name: records(range(8), n, MAX_BATCH_BYTES // 2) for n, name in enumerate("abc")}
    backlog, served = backlog_of(**waiting), []
    for _ in range(3):
        [(name, turn)] = backlog.turns().items()
        backlog.end_turn(name, len(turn), [], 0)
        served.append((name, len(turn)))
    assert served == [("a", 2), ("b", 2), ("c", 2)]


def test_a_resting_campaign_gets_no_turn():
    backlog = backlog_of()
    backlog.end_turn("a", 0, records([1]), 100)
    assert not backlog.turns() and 99 < backlog.seconds_to_next_turn() <= 100


def test_no_commit_passes_the_earliest_record_of_any_campaign():
    backlog = backlog_of(a=records([7, 9]) + records([2], 1), b=records([5]))
    assert backlog.first_offsets() == {("t", 0): 5, ("t", 1): 2}


def test_what_is_polled_again_or_has_gone_to_another_worker_is_dropped():
    backlog = backlog_of(a=records([3, 5, 7]) + records([4], 1), b=records([6]) + records([1], 2))
    backlog.drop_repeats(records([8]) + records([5], 1))
    backlog.drop_repeats(records([5]))
    backlog.drop_all_but({("t", 0), ("t", 1)})
    assert drained(backlog) == {"a": records([3]) + records([4], 1)}


def test_even_empty_records_fill_it_and_it_empties_again():
    backlog = backlog_of(100_000, a=records(range(1000), size=0))
    assert backlog.is_full
    drained(backlog)
    assert not backlog.is_full
