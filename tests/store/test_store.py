import socket
import uuid

import pytest
import redis
from msgspec.structs import replace

from schemas.errors import UserError
from tests.store.bench import Bench
from tests.support.aged import attributes_of
from tests.support.repairs import fenced_draft
from tests.support.waiting import eventually
from worker.core.model import Decision, Reaction, Show, digest_of
from worker.store.connection import Call, RedisFullError
from worker.store.counting import transact
from worker.store.decisions import revive
from worker.store.definitions import Definitions
from worker.store.draft import ClaimLostError, Draft
from worker.store.health import require_safe_redis
from worker.store.keys import CAMPAIGN_KEYS, EARLIER_FORMATS
from worker.store.packed_decisions import pack_decisions, unpack_decision
from worker.store.scripts import MOST_IDS_PER_CALL

HOUR = 3_600_000


@pytest.fixture
def bench(connection):
    return Bench(connection)


@pytest.fixture
def direct(server):
    client = redis.Redis("127.0.0.1", server.port)
    yield client
    client.execute_command("ACL SETUSER default +info")
    client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")


def test_the_largest_calls_fit_what_lua_can_unpack(bench):
    now, ids = bench.now(), list(map(str, range(MOST_IDS_PER_CALL)))
    nobodies = [bench.click(f"no {id_}", at=now, partition=int(id_)) for id_ in ids]
    assert bench.feedback(*nobodies) == {"unmatched": len(ids)}
    assert all(bench.decide(*(bench.impression(id_, 0, now, int(id_)) for id_ in ids)))
    assert bench.feedback(*(bench.click(id_, at=now) for id_ in ids)) == {"credited": len(ids)}
    bench.forget(now + HOUR, now + HOUR)
    assert (bench.totals("clicks"), bench.state().remembered) == ({"A": len(ids)}, 0)


def overtaken(transaction, by):
    """Another worker writes once, after the rules have run and before their update is stored."""
    waiting, own_rule = [by], transaction.rule

    def rule(memory, now):
        update = own_rule(memory, now)
        if waiting:
            waiting.pop()()
        return update

    transaction.rule = rule
    return transaction


@pytest.mark.parametrize(
    ("first", "second", "shown", "clicks"),
    [
        ("new", "new", {"A": 1, "B": 1}, {}),
        ("new", "gave up", {"A": 1}, {}),
        ("gave up", "new", {"A": 1}, {}),
        ("click", "click", {"A": 1}, {"A": 1}),
        ("click", "not shown", {}, {}),
        ("not shown", "click", {}, {}),
    ],
)
def test_of_two_workers_that_race_the_later_one_sees_the_earlier(
    bench, first, second, shown, clicks
):
    bench.decide(bench.impression("a"))

    def transaction(what, partition):
        handle = bench.another_worker()
        if what == "new":
            return bench.deciding(bench.impression("b", 1, partition=partition), handle=handle)
        id_, kind = "b" if what == "gave up" else "a", "click" if what == "click" else "not_shown"
        return bench.counting(bench.click(id_, kind, partition=partition), handle=handle)

    bench.run(overtaken(transaction(second, 1), by=lambda: bench.run(transaction(first, 2))))
    assert (bench.totals("shown"), bench.totals("clicks")) == (shown, clicks)


def test_two_workers_with_the_same_records_count_them_once(bench):
    stray = bench.click("nobody")
    other = bench.another_worker()
    bench.run(overtaken(bench.counting(stray), by=lambda: bench.feedback(stray, handle=other)))
    assert bench.state().tally.outcomes == {"unmatched": 1}


def test_two_workers_do_not_give_two_segments_one_number(bench):
    german, french = (
        bench.impression(s, partition=p, segment=s) for p, s in enumerate(["de", "fr"])
    )
    other = bench.another_worker()
    result = bench.run(
        overtaken(bench.deciding(german), lambda: bench.decide(french, handle=other))
    )
    assert result.update.answers[0].show.context == (2,)
    assert bench.state().tally.values.names == [("segment", "fr"), ("segment", "de")]


def test_a_slow_link_to_redis_only_slows_the_work(bench, clock):
    transaction = bench.deciding(bench.impression("a"))
    rule = transaction.rule
    transaction.rule = lambda *read: (rule(*read), clock.advance(3000))[0]
    assert bench.run(transaction).result == "applied"


def test_a_worker_that_was_held_up_judges_staleness_anew(connection, clock):
    bench = Bench(connection, max_age="250ms")
    late = overtaken(bench.deciding(bench.impression("a")), by=lambda: clock.advance(300))
    assert bench.run(late).update.answers[0].show.stale
    assert bench.totals("shown") == {}


def test_each_campaign_of_a_call_gets_its_own_result(connection):
    well, changed, fenced, repeating = benches = [Bench(connection) for _ in range(4)]
    for bench in benches:
        bench.decide(bench.impression("a"))
    Definitions(connection).save(changed.campaign.revised(paused=["A"]), changed.campaign)
    fenced_draft(connection, fenced.campaign.name)
    trip = [b.deciding(b.impression("a" if b is repeating else "b", arm=1)) for b in benches[::-1]]
    results = [each.result for each in transact(connection, iter([trip]))]
    assert results == ["applied", "fenced", "changed", "applied"]
    assert [b.totals("shown") for b in benches] == [{"A": 1, "B": 1}, *[{"A": 1}] * 3]
    assert well.state().remembered == 2


def test_new_impressions_take_one_call_per_trip(bench, direct):
    bench.decide(bench.impression("first"))
    trips = [[bench.deciding(bench.impression(str(n), segment=str(n)))] for n in range(50)]
    direct.config_resetstat()
    assert len(list(transact(bench.redis, iter(trips)))) == 50
    # A machine that stalls for a second costs a call or two more.
    assert direct.info("commandstats")["cmdstat_evalsha"]["calls"] < 60


def test_a_decision_is_forgotten_only_when_both_topics_are_read_past_it(bench, direct):
    [decision] = bench.decide(bench.impression("a"))
    bench.feedback(bench.click("nobody"))
    later = decision.show.decided_at + HOUR
    for impressions, feedback in (
        (later, decision.show.feedback_until),
        (decision.show.decided_at, later),
    ):
        bench.forget(impressions, feedback)
        assert bench.state().remembered == 1
    bench.forget(later, later)
    assert direct.exists(*map(bench.key, ["decisions", "expiry", "early"])) == 0


def test_nothing_is_forgotten_until_feedback_is_read_past_a_revival(bench):
    [decision] = bench.decide(bench.impression("a"))
    later = bench.now() + HOUR
    bench.forget(later, later)
    assert revive(bench.redis, bench.campaign, 2 * HOUR, {digest_of("a"): decision})
    for read_to, remembered in ((later, 1), (later + 2 * HOUR, 0)):
        bench.forget(read_to, read_to)
        assert bench.state().remembered == remembered


def test_a_longer_earlier_window_does_not_hold_up_forgetting(connection):
    bench = Bench(connection, window="30d")
    bench.decide(bench.impression("old"))
    bench.forget(1, 1)
    shorter = bench.campaign.revised(window="1m")
    Definitions(connection).save(shorter, bench.campaign)
    bench.campaign = shorter
    bench.handle = bench.another_worker()
    bench.decide(bench.impression("new"))
    bench.forget(bench.now() + HOUR, bench.now() + HOUR)
    assert bench.feedback(bench.click("old"), bench.click("new")) == {
        "credited": 1,
        "unmatched": 1,
    }


def test_a_last_write_far_ahead_of_the_clock_fences_the_campaign(bench, direct):
    direct.hset(bench.key("ledger"), "written_at", bench.now() + HOUR)
    assert bench.decide(bench.impression("a")) == "fenced"


def test_a_replay_of_a_forgotten_impression_is_not_decided_again(bench):
    impression = bench.impression("a")
    bench.decide(impression)
    bench.forget(bench.now() + HOUR, bench.now() + HOUR)
    assert bench.decide(impression) == [None]
    assert bench.totals("shown") == {"A": 1}
    assert bench.decide(impression, topic="made again")[0]


@pytest.mark.parametrize("years", [-50, 50])
def test_a_wild_timestamp_harms_no_other_event(bench, years):
    bench.decide(bench.impression("a"), bench.impression("b"))
    wild = bench.now() + years * 365 * 24 * HOUR
    bench.feedback(bench.click("a", happened=wild), bench.click("c", at=wild))
    assert bench.state().tally.read_to <= bench.now()
    assert bench.feedback(bench.click("b")) == {"credited": 1}
    assert bench.state().tally.outcomes["late"] == (years > 0)


def test_a_full_redis_refuses_impressions_whole_and_still_drains(bench, direct):
    bench.decide(bench.impression("a"), bench.impression("b"))
    direct.config_set("maxmemory", 1)
    with pytest.raises(RedisFullError):
        bench.decide(bench.impression("c"))
    bench.feedback(bench.click("a"), bench.click("b", "not_shown"))
    bench.fold()
    bench.forget(bench.now() + HOUR, bench.now() + HOUR)
    assert bench.totals("shown") == bench.totals("clicks") == {"A": 1}
    assert bench.state().remembered == 0


def test_a_fold_keeps_what_was_counted_meanwhile_and_is_applied_once(bench):
    bench.decide(bench.impression("a"))
    read = bench.state()
    bench.decide(bench.impression("b"))
    bench.fold(read)
    bench.fold(read)
    tally = bench.state().as_last_written()
    assert tally.timeline["shown"].sum() == tally.days["shown"].sum() == 2


def test_a_restart_voids_a_claim(bench, server, direct):
    name = bench.campaign.name
    rebuild, worker = fenced_draft(bench.redis, name), Draft(bench.redis, name, "a worker")
    assert not worker.claim("", bench.campaign)
    direct.save()
    server.stop()
    server.start()
    assert worker.claim("", bench.campaign)
    with pytest.raises(ClaimLostError):
        rebuild.fence()


def test_a_rebuild_does_not_begin_during_a_retry(bench):
    rebuild = Draft(bench.redis, bench.campaign.name, "a rebuild")
    assert revive(bench.redis, bench.campaign, HOUR)
    with pytest.raises(UserError, match="being retried"):
        rebuild.claim("")
    assert revive(bench.redis, bench.campaign, 0) and rebuild.claim("")
    assert not revive(bench.redis, bench.campaign, HOUR)


def test_a_long_merge_goes_in_steps_and_outlives_its_repairer(bench, monkeypatch):
    [decision] = bench.decide(bench.impression("a"))
    first = fenced_draft(bench.redis, bench.campaign.name, HOUR)
    first.remember((digest_of(str(n)), decision) for n in range(12_000))
    first.set_state(bench.state())
    monkeypatch.setattr(first, "_finish_merging", first.give_up)
    assert first.put_in_place("changed") == "merged"
    assert bench.state().remembered == 5001 and bench.decide(bench.impression("b")) == "fenced"
    assert Draft(bench.redis, bench.campaign.name, "the next").claim("")
    assert bench.state().remembered == 12_001


def test_an_outdated_definition_writes_nothing(bench, connection):
    assert Definitions(connection).save(bench.campaign.revised(paused=["A"]), bench.campaign)
    assert not Definitions(connection).save(bench.campaign.revised(paused=["B"]), bench.campaign)
    assert bench.decide(bench.impression("a")) == "changed"
    assert bench.state().remembered == 0


@pytest.mark.parametrize("info", ["+info", "-info"])
def test_a_restart_fences_the_campaign_and_a_backup_does_not(connection, server, direct, info):
    # The first backup after a promotion would clear the record of that.
    server.stop()
    server.start()
    direct.execute_command("ACL SETUSER default", info)
    bench = Bench(connection)
    # This is what `redis-cli --rdb` sends. It gives the server a new replication id.
    direct.config_set("repl-diskless-sync-delay", 0)
    with socket.create_connection(("127.0.0.1", server.port)) as link:
        link.sendall(b"SYNC\r\n")
        eventually(lambda: b"$" in link.recv(1 << 20))
    assert bench.decide(bench.impression("a"))[0].show.arm == 0
    server.stop()
    server.start()
    direct.execute_command("ACL SETUSER default", info)
    assert bench.decide(bench.impression("b"), handle=bench.another_worker()) == "fenced"


def test_a_primary_that_has_been_a_replica_fences_the_campaign(bench, server, direct):
    direct.replicaof("127.0.0.1", server.port)
    direct.replicaof("NO", "ONE")
    assert bench.decide(bench.impression("a")) == "fenced"


def test_keys_restored_from_an_older_copy_fence_the_campaign(bench, direct):
    older = direct.dump(bench.key("ledger"))
    while bench.now() <= bench.state().written_at:
        pass
    bench.decide(bench.impression("a"))
    direct.restore(bench.key("ledger"), 0, older, replace=True)
    for _ in range(2):
        assert bench.feedback(bench.click("a")) == "fenced"


def test_an_eviction_policy_that_can_delete_the_counts_is_refused(connection, direct):
    direct.config_set("maxmemory-policy", "volatile-lru")
    require_safe_redis(connection)
    direct.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(UserError, match="noeviction"):
        require_safe_redis(connection)


def test_deleting_leaves_no_key(connection, direct):
    bench = Bench(connection, goal="revenue")
    bench.decide(bench.impression("a"))
    bench.feedback(bench.click("a"))
    bench.forget(bench.now() + 3_600_000, bench.now() + 3_600_000)
    bench.feedback(bench.click("nobody"))
    bench.fold()
    bench.decide(bench.impression("b"))
    assert len(direct.keys(f"*{bench.campaign.name}*")) == len(CAMPAIGN_KEYS) + len(EARLIER_FORMATS)
    Definitions(connection).remove(bench.campaign)
    assert direct.keys(f"*{bench.campaign.name}*") == []


@pytest.mark.parametrize(
    ("attributes", "fields", "most"),
    [
        (0, {}, 120),
        (0, {"segment": "de", "rival": 1, "weight": 900}, 120),
        (7, {"rival": 1, "weight": 900}, 160),
    ],
)
def test_the_bytes_that_a_remembered_decision_takes(connection, direct, attributes, fields, most):
    bench = Bench(connection, context=attributes_of(attributes))
    fields = fields | {"context": dict.fromkeys(bench.campaign.context, "yes")}
    before, now, count = direct.info()["used_memory"], bench.now(), 100_000
    for _ in range(count // 50):
        bench.decide(*(bench.impression(str(uuid.uuid4()), at=now, **fields) for _ in range(50)))
    taken = (direct.info()["used_memory"] - before) / count
    assert taken <= most


def test_the_stored_form_of_a_decision_is_fixed():
    at = 1_772_366_400_123
    show = Show(3, 0.5, True, -1, 1000, (1,), "thompson", False, False, at, 1_800_000, at - 60_123)
    decision = Decision((show,), 2, 2**40, (Reaction(delay_bin=7),))
    packed = bytes.fromhex(
        "12 0300 0000003f 7b0a45a99c01 40771b00 2515ffff 01 0200 000000000001 07"
    )
    assert pack_decisions({b"id": decision}) == [b"id", packed]
    assert unpack_decision(packed) == decision

    long = replace(decision, shows=(replace(show, rival=5, weight=1500, context=(1, 300)),))
    packed = b"\x92" + packed[1:21] + bytes.fromhex("02 0200 000000000001 0500 dc05 0100 2c01 07")
    assert pack_decisions({b"id": long}) == [b"id", packed]
    assert unpack_decision(packed) == long

    lined_up = replace(decision, shows=(replace(show, lineup=2),))
    packed = packed[:21] + bytes.fromhex("01 0200 000000000001 fdff e803 0100 07")
    assert pack_decisions({b"id": lined_up}) == [b"id", packed]
    assert unpack_decision(packed) == lined_up


def test_a_failure_while_redis_works_leaves_no_reply_for_the_next_command(bench):
    with (
        pytest.raises(ZeroDivisionError),
        bench.redis.calling([Call("state", bench.handle.keys["feedback"])]),
    ):
        raise ZeroDivisionError
    assert bench.redis.command("HLEN", bench.key("shown")) == 3
