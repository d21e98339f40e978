"""What Redis keeps of a removed ad."""

from tests.store.bench import Bench, attend
from worker.core.tally import Tally
from worker.learner import pupil
from worker.replay.compare import compare
from worker.store.connection import pairs
from worker.store.definitions import Definitions
from worker.store.slices import TABLES, pack_tables
from worker.store.states import read_for_fits


def busy_bench(connection):
    """A and B have each had a click and an order, and A has a show that awaits them."""
    bench, viewer = Bench(connection, goal="revenue"), {"segment": "x", "cohort": 7}
    arms = {"a": 0, "later": 0, "b": 1}
    bench.decide(*(bench.impression(id_, arm, **viewer) for id_, arm in arms.items()))
    for id_ in "ab":
        bench.feedback(bench.click(id_), bench.click(id_, "conversion", value=5))
    bench.fold()
    return bench


def remove(bench, *arms):
    before, bench.campaign = bench.campaign, bench.campaign.revised(removed=arms)
    assert Definitions(bench.redis).save(bench.campaign, before)
    bench.handle = bench.another_worker()


def arms_in(tally):
    tables = {name: {*getattr(tally, name)["arm"].tolist()} for name in TABLES}
    delays = ("delay", "conversion_delay")
    return tables | {name: {*tally.histogram(name).nonzero()[0].tolist()} for name in delays}


SHED = {"timeline": {0, 1}, "days": {0, 1}}
SHED |= {name: {1} for name in ("cohorts", "pairs", "delay", "conversion_delay")}


def test_a_removal_alone_brings_the_fold_that_frees_its_memory(connection, monkeypatch):
    bench = busy_bench(connection)
    assert arms_in(bench.state().tally) == {name: {0, 1} for name in SHED}
    remove(bench, "A")
    monkeypatch.setattr(pupil, "_FOLD_SECONDS", 0)
    attend(connection, pupil.Pupil(connection, bench.campaign.name))
    assert arms_in(bench.state().tally) == SHED
    assert b"pairs:0" not in pairs(connection.command("HGETALL", bench.key("tables")))
    assert not bench.state().recent_fields


def test_late_feedback_counts_and_is_shed_alike_in_redis_and_in_memory(connection):
    bench = busy_bench(connection)
    remove(bench, "A")
    bench.feedback(bench.click("later"), bench.click("later", "conversion", value=4))
    in_memory = bench.state().as_last_written()
    bench.fold()
    stored = bench.state().tally
    assert arms_in(stored) == SHED and stored.counts == in_memory.counts
    assert pack_tables(stored) == pack_tables(in_memory)
    assert (bench.totals("clicks"), bench.totals("revenue")) == ({"A": 2, "B": 1}, {"A": 9, "B": 5})


def test_a_fit_reads_nothing_of_a_removed_ad(connection):
    bench = busy_bench(connection)
    remove(bench, "A")
    # Fetching this total would fail.
    connection.command("HSET", bench.key("shown"), "A", "no number")
    [state] = read_for_fits(connection, [bench.campaign], ["totals", "timeline", "pairs"])
    assert state.tally.totals["shown"] == {"B": 1, "C": 0}
    assert set().union(*arms_in(state.tally).values()) == {1}
    remove(bench, "A", "B", "C")
    assert not read_for_fits(connection, [bench.campaign], ["totals"])[0].tally.totals["shown"]


def test_an_audit_allows_for_the_v1_clicks_of_a_removed_ad():
    def differences(from_v1, removed):
        held, recount = (Tally(["A", "B"], removed=frozenset(removed)) for _ in range(2))
        held.counts["delay", "3"] = from_v1
        recount.counts.update({("delay", "3/0"): 2, ("delay", "3/1"): 5})
        return len(compare(held, recount.as_of(0)))

    assert [differences(7, []), differences(7, [0])] == [0, 0]
    assert [differences(8, []), differences(4, [0])] == [1, 1]
