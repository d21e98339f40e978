"""No request has more arguments than ElastiCache Serverless takes, whatever its campaign's size."""

import zlib

import numpy as np
import pytest

from schemas.campaign import Campaign
from schemas.limits import MAX_ARMS
from tests.store.bench import Bench
from tests.support.repairs import fenced_draft
from worker.core.model import digest_of
from worker.core.rules import ANY_FEEDBACK
from worker.store.decisions import recall, revive
from worker.store.definitions import Definitions
from worker.store.keys import campaign_key, names_key
from worker.store.migrations import migrate
from worker.store.scripts import MOST_IDS_PER_CALL, in_calls
from worker.store.server import Link
from worker.store.states import read_for_fits

MOST_ARGUMENTS = 3999
DECISIONS = 5000


@pytest.fixture(autouse=True)
def refuse_long_requests(monkeypatch):
    send = Link.send

    def checked(link, commands, deadline):
        for words in commands:
            assert len(words) <= MOST_ARGUMENTS, words[:2]
        send(link, commands, deadline)

    monkeypatch.setattr(Link, "send", checked)


@pytest.fixture
def bench(connection):
    bench = Bench(connection, conversion_window="1d", context={"device": "category"})
    before, arms = bench.campaign, ["A", "B", "C", *map(str, range(3, MAX_ARMS))]
    bench.campaign = before.revised(arms=arms)
    assert Definitions(connection).save(bench.campaign, before)
    bench.handle, now = bench.another_worker(), bench.now()
    for some in in_calls(range(DECISIONS)):
        viewer = {"at": now, "context": {"device": "tv"}}
        bench.decide(
            *(bench.impression(str(n), n % MAX_ARMS, cohort=1 + n % 31, **viewer) for n in some)
        )
        bench.feedback(*(bench.click(str(n), at=now) for n in some))
    return bench


def test_a_fold_of_many_counts_and_one_that_sheds_many_ads(bench):
    bench.fold()
    state = bench.state()
    assert not state.recent_fields and state.tally.pairs["clicks"].sum() == DECISIONS
    before, bench.campaign = bench.campaign, bench.campaign.revised(removed=bench.campaign.arms[1:])
    assert Definitions(bench.redis).save(bench.campaign, before)
    bench.fold()
    [state] = read_for_fits(bench.redis, [bench.campaign], ["totals", "pairs"])
    assert state.starts["pairs"] == [0]


def test_looking_up_reviving_and_forgetting_many_decisions(bench, clock):
    digests = [digest_of(str(n)) for n in range(DECISIONS)]
    known = recall(bench.redis, bench.campaign.name, digests)
    assert [each.show.arm for each in known] == [n % MAX_ARMS for n in range(DECISIONS)]
    some = dict(zip(digests[:MOST_IDS_PER_CALL], known, strict=False))
    assert revive(bench.redis, bench.campaign, 0, some, replacing=some)
    bench.forget(*[bench.now() + 3 * 86_400_000] * 2)
    assert bench.state().remembered == 0


def test_a_repair_of_many_ads_and_decisions(bench):
    bench.fold()
    before, [decision] = bench.state(), recall(bench.redis, bench.campaign.name, [digest_of("0")])
    draft, more = fenced_draft(bench.redis, bench.campaign.name, 60_000), range(-DECISIONS, 0)
    draft.remember((digest_of(str(n)), decision) for n in more)
    draft.remember_early({digest_of(str(n)): {ANY_FEEDBACK: bench.now()} for n in more})
    draft.copy_tables()
    draft.set_state(before)
    assert draft.put_in_place("changed") == "merged"
    after = bench.state()
    assert after.remembered == 2 * DECISIONS
    assert (
        after.tally.pairs.equals(before.tally.pairs) and after.tally.counts == before.tally.counts
    )


def test_the_migration_of_a_long_history(connection):
    """Version 0.1.0 kept 400 days, and one offset for each partition."""
    campaign, days, partitions = Campaign(name="old", generation=1, arms=["A"]), 400, 1000
    seconds = 86_400 * np.arange(days)
    table = zlib.compress(np.array([seconds, *[0 * seconds] * 3, *[0 * seconds + 1] * 2]).tobytes())

    def key(part):
        return campaign_key(connection.namespace, "old", part, "v1")

    connection.command("DEL", names_key(connection.namespace, "v1"))
    connection.command("SADD", names_key(connection.namespace, "v1"), "old")
    connection.command("HSET", key("campaign"), "definition", campaign.model_dump_json())
    connection.command("HSET", key("ledger"), "days", table, "written_at", 1000 * int(seconds[-1]))
    connection.command_all([("HSET", key("ledger"), f"offset:t:{n}", n) for n in range(partitions)])
    migrate(connection)
    [state] = read_for_fits(connection, [campaign], ["counts", "days"])
    assert len(state.starts["days"]) == days and len(state.applied["t"]) == partitions
