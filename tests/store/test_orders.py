"""Conversions, slots and cohorts in Redis."""

import uuid

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from schemas.limits import MAX_ORDERS
from tests.store.bench import ARMS, Bench
from worker.core.model import (
    AGREED,
    NO_ARM,
    UNIT_WEIGHT,
    Decision,
    Order,
    Reaction,
    Show,
    digest_of,
)
from worker.core.tally import Tally
from worker.replay.compare import compare
from worker.replay.join import Published
from worker.replay.recount import Recount
from worker.store.decisions import recall, revive
from worker.store.packed_decisions import pack_decisions, unpack_decision

MINUTE, HOUR = 60_000, 3_600_000
LATER = ((1, 0.25, NO_ARM, 1000), (2, 1.0, NO_ARM, 1000))


def remembered(bench, *ids):
    found = recall(bench.redis, bench.campaign.name, list(map(digest_of, ids)))
    return [id_ for id_, decision in zip(ids, found, strict=True) if decision]


def differences_from_a_recount(bench, decisions, feedback):
    """For the decisions of one id."""
    state = bench.state()
    recount = Recount(bench.campaign, Tally(ARMS), state.now)
    published = [Published(d, "a", [(ARMS[d.show.arm], None)], [], 0, 0) for d in decisions]
    recount.add(None, published, feedback)
    return compare(state.tally, recount.tally())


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
    [decision] = bench.decide(bench.impression("a"))
    connection.command("HSET", bench.key("revenue"), "A", 2**63 - 5)
    assert bench.feedback(bench.click("a", "conversion", value=9))["conversion_credited"] == 1
    assert bench.totals("conversions") == {"A": 1}

    # Taking all these back in one step is an amount that Redis cannot even read.
    ids = list(map(str, range(100)))
    orders = tuple(Order(b"%8d" % n, 0, False, bench.now(), 10**15, 1) for n in range(MAX_ORDERS))
    rich = dict.fromkeys(map(digest_of, ids), replace(decision, orders=orders))
    assert revive(connection, bench.campaign, 0, rich)
    assert bench.feedback(*(bench.click(id_, "not_shown") for id_ in ids))["not_shown"] == 100


@pytest.mark.parametrize("clicked", [False, True])
def test_a_late_conversion_is_not_for_the_next_decision_of_its_id(connection, clock, clicked):
    bench = Bench(connection, conversion_window="1h")
    [first] = bench.decide(bench.impression("a"))
    feedback = [bench.click("a")] * clicked
    # The last moment at which a clicked decision takes it. Neither kind is forgotten yet.
    clock.advance(first.show.conversions_until - bench.now())
    at = first.show.conversions_until
    feedback.append(bench.click("a", "conversion", at=at, happened=at - HOUR // 2, value=5))
    bench.feedback(*feedback)
    clock.advance(10_000)
    bench.forget(bench.now(), bench.now())
    [second] = bench.decide(bench.impression("a", arm=1))
    assert (second.show.arm, bench.totals("revenue")) == (1, {"A": 5} if clicked else {})
    for order in (feedback, feedback[::-1]):
        assert differences_from_a_recount(bench, [first, second], order) == []


@pytest.mark.parametrize("forgotten", [False, True])
def test_orders_that_lack_their_click_displace_none_that_count(connection, clock, forgotten):
    bench = Bench(connection, conversion_window="2h")
    decisions = bench.decide(bench.impression("a"))

    def orders(prefix):
        return [bench.click("a", "conversion", event_id=f"{prefix}{n}") for n in range(MAX_ORDERS)]

    bench.feedback(*(in_time := orders("in time")))
    clock.advance(HOUR)
    if forgotten:
        bench.forget(bench.now(), bench.now())
    bench.feedback(*(later := orders("later")))
    assert bench.totals("conversions") == {"A": MAX_ORDERS}
    assert differences_from_a_recount(bench, decisions, in_time + later) == []


def test_a_click_is_unmatched_if_no_slot_was_filled(connection):
    bench = Bench(connection)
    bench.decide(bench.impression("a", NO_ARM, later_slots=((NO_ARM, 0.0, NO_ARM, 1000),)))
    assert bench.feedback(bench.click("a", slot=1)) == {"unmatched": 1}


@pytest.mark.parametrize(
    ("terms", "later_slots", "most", "most_if_clicked"),
    [({"conversion_window": "24h"}, (), 140, 150), ({}, LATER, 160, None)],
)
def test_the_bytes_that_conversions_and_slots_take(
    connection, server, terms, later_slots, most, most_if_clicked
):
    """3,000 a second make 7.2 million in 40 minutes, and at 2% make 5.2 million clicks a day."""
    bench, direct = Bench(connection, **terms), redis.Redis("127.0.0.1", server.port)
    now, count = bench.now(), 25_000
    batches = [[str(uuid.uuid4()) for _ in range(50)] for _ in range(count // 50)]

    def taken():
        # The server's total would also show what it is still freeing from other tests.
        keys = map(bench.key, ("decisions", "expiry", "lingering"))
        return sum(direct.memory_usage(key, samples=0) or 0 for key in keys) / count

    for ids in batches:
        bench.decide(*(bench.impression(id_, at=now, later_slots=later_slots) for id_ in ids))
    assert taken() <= most
    if most_if_clicked:
        for ids in batches:
            bench.feedback(*(bench.click(id_, at=now) for id_ in ids))
        bench.forget(now + HOUR, now + HOUR)
        assert bench.state().remembered == count
        assert taken() <= most_if_clicked
        assert 7.2e6 * most + 5.2e6 * most_if_clicked < 2e9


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
    if held and draw(st.booleans()):
        shows[0] = replace(shows[0], holdout=AGREED, weight=UNIT_WEIGHT)
    reaction = st.builds(Reaction, st.booleans(), st.none() | st.integers(0, 46))
    reactions = tuple(draw(reaction) for _ in shows)
    order = Order(b"12345678", 0, True, 10**12, 10**15, 3)
    orders = (order,) * draw(st.integers(0, 2)) if window else ()
    return Decision(tuple(shows), 5, 2**40, reactions * (set(reactions) != {Reaction()}), orders)


@given(decisions())
def test_any_decision_comes_back_as_it_was_stored(decision):
    assert unpack_decision(pack_decisions({b"id": decision})[1]) == decision
