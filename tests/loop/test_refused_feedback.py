"""Feedback that a campaign refuses, and the counts and recounts around it."""

import base64
import json

from tests.support.gateway import Served
from tests.support.releases import environment_of

ORDER = {"type": "conversion", "value": 40}


def letters(world):
    """By the id of each one's record, its detail."""
    return {
        json.loads(base64.urlsafe_b64decode(letter["value"]))["impression_id"]: letter["detail"]
        for letter in world.read(world.topics.dead_letters)
    }


def counts(world):
    return [world.counts(measure) for measure in ("shown", "clicks", "conversions", "revenue")]


def assert_recounts_agree(world):
    before = counts(world), world.outcomes()
    world.run("audit", "spring")
    world.run("rebuild", "spring")
    assert (counts(world), world.outcomes()) == before


def test_a_recount_refuses_just_what_the_workers_did_whatever_the_terms_are_now(world):
    world.create(arms="A", conversion_window=None)
    world.start_worker()
    world.decide("amount before")
    world.click("amount before", reward=25.5)
    world.settle()
    assert (
        world.json("campaign", "set", "spring", "--goal", "revenue", "--currency", "usd")[
            "currency"
        ]
        == "USD"
    )
    world.decide("amount", "null", "dollars", "yen")
    world.click("amount", reward=25.5)
    world.click("null", clicked=None)
    world.click("dollars", **ORDER, currency="USD")
    world.click("yen", **ORDER, currency="JPY")
    world.settle()
    causes = {id_: detail.partition(":")[0] for id_, detail in letters(world).items()}
    assert causes == {"amount": "type", "null": "clicked", "yen": "currency"}
    assert counts(world) == [{"A": 5}, {"A": 1}, {"A": 1}, {"A": 40_000_000}]
    stats = world.run("stats", "spring").stdout
    assert "revenue 40.00 USD" in stats and "Skipped: 3 with a bad or unclear field" in stats
    assert "the campaign's is USD" in " ".join(world.run("check", status=0).stdout.split())
    assert world.json("dead-letters", "retry") == {"sent_back": 0, "still_bad": 3}
    assert_recounts_agree(world)

    world.run("campaign", "set", "spring", "--currency", "JPY")
    assert_recounts_agree(world)
    world.run("campaign", "set", "spring", "--no-currency")
    assert world.json("dead-letters", "retry") == {"sent_back": 1, "still_bad": 2}
    world.settle()
    assert_recounts_agree(world)
    assert world.json("stats", "spring")["mixed_currencies"] == ["JPY", "USD"]


def test_the_gateway_refuses_the_same_and_stats_hears_of_a_slot_0(world):
    world.create(arms="ABC", goal="revenue", currency="EUR")
    world.start_worker()
    served = Served(world)
    decision = served.decide(slots=3)
    event = {"impression_id": decision["impression_id"], "campaign": "spring"}
    for fields, words in (
        ({"reward": 25.5}, "suggests an order"),
        ({"clicked": None}, "clicked: is null"),
        (ORDER | {"currency": "USD"}, "the campaign's is EUR"),
        ({"slot": 0}, "send arm"),
    ):
        status, answer = served.post("/feedback", event | fields)
        assert status == 422 and words in answer["detail"]
    last = decision["arms"][2]
    assert served.post("/feedback", [event | ORDER, event | {"arm": last}, event])[0] == 200
    world.settle()
    assert counts(world)[1:] == [{last: 1}, {last: 1}, {last: 40_000_000}]
    zero, unnamed = world.json("stats", "spring")["warnings"]
    assert "seems to count from 0" in zero and "1 click that named neither" in unnamed
    assert_recounts_agree(world)


def test_what_0_2_0_counted_by_its_own_rules_stays_counted(world, tmp_path):
    released = environment_of("be5245f", tmp_path)
    arms = "--arm", "A", "--arm", "B", "--arm", "C"
    world.run("campaign", "create", "spring", *arms, "--goal", "revenue", env=released)
    old_worker = world.start_worker(env=released)
    [page, waiting] = world.decide("page", "waiting", slots=3)
    world.decide("null", "amount")
    world.click("page")
    world.click("page", **ORDER)
    world.click("page", slot=0)
    world.click("null", reward=None)
    world.click("amount", reward=25.5)
    world.settle()
    old_worker.stop()
    assert world.total("clicks") == 3 and world.counts("conversions") == {page["arm"]: 1}

    world.start_worker()
    world.decide("new", slots=3)
    world.click("new", "waiting")
    world.click("waiting", **ORDER)
    world.settle()
    assert world.total("clicks") == 4 and world.counts("conversions")[waiting["arm"]]
    assert_recounts_agree(world)


def test_dead_letters_are_listed_without_user_ids(world):
    world.start_worker()
    world.layout()
    world.impress("i-1", campaign="typo", user_id="kim-81", context={"email": "kim@example.com"})
    world.send(world.topics.feedback, b'{"impression_id": "i-1", "user_id": "kim-81",')
    world.settle()
    for options in ([], ["--json"]):
        listed = world.run("dead-letters", "list", *options).stdout
        assert "kim" not in listed and "i-1" in listed and listed.count("user_id") == 2
