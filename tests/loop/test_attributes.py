"""Context on real servers: from the impression to Redis, the topics, an audit and a rebuild."""

import random

from adbandit.check.setup import run_checks
from tests.support.aged import attributes_of
from tests.support.tallies import named_pairs
from worker.store.folds import compact
from worker.store.keys import campaign_key
from worker.store.slices import pack_table

CONTEXT = {"device": "category", "age": [30]}


def test_changed_attributes_keep_the_audit_exact_and_undeclared_ones_are_kept_nowhere(make_world):
    world = make_world(impression_fields={"context": "user.traits"})
    world.create(context=CONTEXT)
    world.start_worker()
    user = {"traits": {"device": "tv", "age": "41", "email": "secret@example.com"}}
    [first] = world.decide("first", user=user, segment="de")
    assert first["context"] == {"device": "tv", "age": "30 or more"} and first["segment"] == "de"
    assert world.decide("odd", user={"traits": [1]})[0]["arm"]
    world.run("campaign", "set", "spring", "--context", "age=18,50", "--context", "os")
    assert world.decide("second", user=user)[0]["context"] == {"age": "18 to 50"}
    findings = str(run_checks(world.settings))
    assert "has a usable os in context" in findings and "secret" not in findings
    world.run("campaign", "set", "spring", "--no-context")
    assert "context" not in world.decide("third", user=user)[0]
    # Redis does not keep the eligible ads, and the definition has changed since.
    del first["eligible"]
    assert world.decide("first") == [first]
    world.click("first", "second", "third")
    world.click("second", type="not_shown")
    world.settle()

    pairs = named_pairs(world.state().as_last_written())
    assert len(pairs) == 6 and set(pairs.values()) == {(1, 1)}
    assert world.json("audit", "spring")["clicks"] == 2
    hashes = [key for key in world.redis_keys() if world.redis.type(key) == "hash"]
    stored = [world.store.command("HGETALL", key) for key in hashes]
    everything = str([stored, world.read(world.topics.decisions)])
    assert "email" not in everything and "secret" not in everything


def test_with_32_attributes_an_audit_finds_tampered_pairs_and_a_rebuild_mends_them(world):
    campaign, rng = world.create(arms="ABC", context=attributes_of(32)), random.Random(0)
    world.start_worker()
    impressions = [
        {
            "impression_id": number,
            "campaign": "spring",
            "context": {name: rng.randrange(3) for name in campaign.context},
            "eligible_arms": rng.choice([None, ["A", "B"], ["B", "C"]]),
        }
        for number in range(200)
    ]
    world.send(world.topics.impressions, *impressions)
    world.settle()
    world.click(*range(0, 200, 3))
    world.settle()
    assert {len(d["context"]) for d in world.read(world.topics.decisions)} == {32}
    compact(world.store, campaign)
    before = world.state().as_last_written()
    assert before.timeline["wins"].sum() > 0
    world.run("audit", "spring")

    clicks = before.pairs["clicks"].copy()
    clicks[0] += 1
    for field, value in pack_table("pairs", before.pairs.replace(clicks=clicks)).items():
        key = campaign_key(world.settings.namespace, "spring", "tables")
        world.store.command("HSET", key, field, value)
    [found] = world.json("audit", "spring", status=1)["differences"]
    attribute, label = before.values.by_number[before.pairs["value"][0]]
    assert found["what"].startswith(f"clicks of A with {attribute} {label}")
    world.run("rebuild", "spring")
    assert named_pairs(world.state().as_last_written()) == named_pairs(before)


def test_a_value_earns_its_place_over_several_batches(world):
    world.create()
    world.start_worker()
    junk = ({"impression_id": n, "campaign": "spring", "segment": n} for n in range(64))
    world.send(world.topics.impressions, *junk)
    world.settle()
    assert [world.decide(id_, segment="de")[0]["segment"] for id_ in "ab"] == [None, "de"]
