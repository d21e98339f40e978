"""Conversions, slots and cohorts in Redis."""

from hypothesis import given
from hypothesis import strategies as st

from tests.store.bench import Bench
from worker.core.model import NO_ARM, Decision, Order, Reaction, Show, digest_of
from worker.store.decisions import recall
from worker.store.packed_decisions import pack_decisions, unpack_decision

MINUTE, HOUR = 60_000, 3_600_000
LATER = ((1, 0.25, NO_ARM, 1000), (2, 1.0, NO_ARM, 1000))


def remembered(bench, *ids):
    found = recall(bench.redis, bench.campaign.name, list(map(digest_of, ids)))
    return [id_ for id_, decision in zip(ids, found, strict=True) if decision]


def test_revenue_is_exact_in_its_hash_and_through_a_fold(connection):
    bench, value = Bench(connection, goal="revenue"), 10**15 - 1
    bench.decide(bench.impression("a", segment="x", cohort=7, later_slots=LATER))
    bench.feedback(
        *(bench.click("a", "conversion", slot=2, event_id=str(n), value=value) for n in range(11))
    )
    assert connection.command("HMGET", bench.key("revenue"), "A", "B") == [
        b"0",
        b"%d" % (11 * value),
    ]
    bench.fold()
    state = bench.state()
    assert not state.recent_fields
    for table in (state.tally.timeline, state.tally.days, state.tally.cohorts, state.tally.pairs):
        assert (table["conversions"].sum(), table["revenue"].sum()) == (11, 11 * value)
    assert bench.feedback(bench.click("a", "not_shown", slot=2))["not_shown"] == 1
    assert (bench.totals("shown"), bench.totals("revenue")) == ({"A": 1, "C": 1}, {})


def test_more_revenue_than_redis_can_count_stops_no_worker(connection):
    bench = Bench(connection, goal="revenue")
    bench.decide(bench.impression("a"))
    connection.command("HSET", bench.key("revenue"), "A", 2**63 - 5)
    assert bench.feedback(bench.click("a", "conversion", value=9))["conversion_credited"] == 1
    assert bench.totals("conversions") == {"A": 1}


def test_a_campaign_of_clicks_has_no_keys_for_conversions(connection):
    bench = Bench(connection)
    bench.decide(bench.impression("a"))
    assert bench.feedback(bench.click("a", "conversion", value=9))["skipped"] == 1
    assert not bench.redis.command(
        "EXISTS", *map(bench.key, ("conversions", "revenue", "lingering"))
    )


def test_only_clicked_decisions_outlast_the_click_window(connection):
    bench = Bench(connection, conversion_window="2h")
    bench.decide(*(bench.impression(id_, later_slots=LATER) for id_ in "abc"))
    bench.feedback(bench.click("a", slot=3), bench.click("b", "conversion"))
    now = bench.now()
    for later, kept in ((39 * MINUTE, "abc"), (HOUR, "a"), (129 * MINUTE, "a"), (131 * MINUTE, "")):
        bench.forget(now + later, now + later)
        assert remembered(bench, *"abc") == list(kept)
    assert not connection.command("EXISTS", bench.key("lingering"), bench.key("expiry"))


def test_an_early_not_shown_finds_its_slot(connection):
    bench = Bench(connection)
    bench.feedback(bench.click("a", "not_shown", slot=3))
    [decision] = bench.decide(bench.impression("a", later_slots=LATER))
    assert [show.not_shown for show in decision.shows] == [False, False, True]
    assert bench.totals("shown") == {"A": 1, "B": 1}


@st.composite
def decisions(draw):
    slots, restricted = draw(st.integers(0, 20)), draw(st.booleans())
    context = tuple(sorted(draw(st.sets(st.integers(1, 2000), max_size=33))))
    shared = context, "uniform", draw(st.booleans())
    lineup, held = 0 if restricted else draw(st.integers(0, 131)), draw(st.booleans())
    cohort, window = draw(st.integers(0, 32)), draw(st.sampled_from([0, 30 * 24 * HOUR]))
    arms, shows = st.integers(0, 29_999), []
    for slot in range(1, slots + 1) or [0]:
        rival, weight = draw(arms) if restricted else NO_ARM, draw(st.sampled_from([1000, 60_000]))
        timing = draw(st.booleans()), 10**12, HOUR, 10**12 - 5, lineup
        shows.append(
            Show(draw(arms), 0.25, held, rival, weight, *shared, *timing, slot, cohort, window)
        )
    reaction = st.builds(Reaction, st.booleans(), st.none() | st.integers(0, 46))
    reactions = tuple(draw(reaction) for _ in shows)
    order = Order(b"12345678", 0, True, 10**12, 10**15, 3)
    orders = (order,) * draw(st.integers(0, 2)) if window else ()
    return Decision(tuple(shows), 5, 2**40, reactions * (set(reactions) != {Reaction()}), orders)


@given(decisions())
def test_any_decision_comes_back_as_it_was_stored(decision):
    assert unpack_decision(pack_decisions({b"id": decision})[1]) == decision
