"""What an impression or a campaign can ask of the draw, through the topics and a worker."""

import json
import signal
import time
from collections import Counter
from datetime import datetime
from itertools import count

import jsonschema

from tests.support.servers import ROOT

DECISION_SCHEMA = json.loads((ROOT / "docs/schemas/decision.schema.json").read_text())


def assert_a_recount_agrees(world):
    before = world.counts("shown"), world.counts("clicks"), world.outcomes()
    world.run("audit", "spring")
    world.run("rebuild", "spring")
    assert (world.counts("shown"), world.counts("clicks"), world.outcomes()) == before


def test_each_slot_is_a_show_with_feedback_of_its_own(make_world):
    world = make_world(impression_fields={"slots": "page.ads"}, feedback_fields={"slot": "at.pos"})
    world.create(arms="ABCD", policy="uniform", conversion_window="1h")
    world.start_worker()
    world.click("early", type="not_shown", at={"pos": 2})
    world.settle()
    world.impress("two", page={"ads": 3}, eligible_arms=["A", "B"])
    early, full, gone = world.decide("early", "full", "gone", page={"ads": 3})
    [two] = [each for each in world.read(world.topics.decisions) if each["impression_id"] == "two"]
    for decision in (early, full, two):
        jsonschema.validate(decision, DECISION_SCHEMA)
    assert (full["probabilities"], two["probabilities"]) == ([0.25, 0.3333333, 0.5], [0.5, 1])
    assert (early["not_shown"], early["not_shown_slots"]) == (False, [2])

    world.click("full", "two", "gone", at={"pos": 3})
    world.click("full", slot="this sender's own word", at={"pos": 3})
    world.click("two", slot="this sender's own word", arm=two["arm"])
    world.click("full", type="conversion", value=2, at={"pos": 2})
    world.click("full", type="not_shown", at={"pos": 1})
    world.click("gone", type="not_shown")
    world.settle()
    assert world.counts("shown") == Counter([*early["arms"][::2], *full["arms"][1:], "A", "B"])
    assert world.counts("clicks") == Counter([full["arms"][2], two["arm"]])
    assert world.counts("revenue") == {full["arms"][1]: 2_000_000}
    assert (world.outcomes()["unmatched"], world.outcomes()["not_shown"]) == (1, 5)
    assert_a_recount_agrees(world)
    assert world.decide("gone") == [gone]


def test_a_user_keeps_an_ad_until_it_is_removed_and_the_id_is_kept_nowhere(make_world):
    world = make_world(impression_fields={"user_id": "user.id"})
    world.create(arms="ABC", policy="uniform")
    users, numbers = [f"kim-{number}@example.com" for number in range(30)], count()

    def visit():
        ids = [str(next(numbers)) for _ in users]
        events = (
            {"impression_id": id_, "campaign": "spring", "user": {"id": user}}
            for id_, user in zip(ids, users, strict=True)
        )
        world.send(world.topics.impressions, *events)
        world.settle()
        decisions = {each["impression_id"]: each for each in world.read(world.topics.decisions)}
        return [decisions[id_] for id_ in ids]

    worker = world.start_worker()
    first = visit()
    assert {each["arm"] for each in first} == set("ABC")
    worker.stop()
    world.start_worker()
    world.campaigns().change("spring", lambda _: {"removed": ["A"]})
    for before, after in zip(first, visit(), strict=True):
        assert after["arm"] in (before["arm"] if before["arm"] != "A" else "BC")
        assert after["cohort"] == before["cohort"]

    # Clicks on the removed ad were still on their way.
    on_their_way = [each["impression_id"] for each in first if each["arm"] == "A"]
    world.click(*on_their_way)
    world.settle()
    assert world.counts("clicks") == {"A": len(on_their_way)}
    assert_a_recount_agrees(world)

    reads = {"hash": ["HGETALL"], "list": ["LRANGE", 0, -1], "set": ["SMEMBERS"]}
    kept = [child.log.read_text() for child in world.children], world.read(world.topics.decisions)
    for key in world.redis_keys():
        command, *arguments = reads[world.redis.type(key)]
        kept += key, world.store.command(command, key, *arguments)
    assert "kim-" not in repr(kept)


def test_flights_go_by_the_time_of_the_decision_also_under_lag(world):
    world.create(arms="ABC", policy="uniform")
    worker, numbers = world.start_worker(), count()
    world.decide("warm")
    first = int(time.time() * 1000) + 1000
    second = first + 1000
    flights = {
        "A": {"ends": first},
        "B": {"starts": first, "ends": second},
        "C": {"starts": second},
    }
    world.campaigns().change("spring", lambda _: {"flights": flights})

    def send_until(ms):
        while time.time() * 1000 < ms:
            world.impress(*(next(numbers) for _ in range(3)))
            time.sleep(0.002)

    # The worker meets the first boundary under traffic, and sleeps through the second.
    send_until(first + 500)
    world.settle()
    worker.process.send_signal(signal.SIGSTOP)
    world.impress("waited")
    send_until(second + 50)
    worker.process.send_signal(signal.SIGCONT)
    world.settle()

    decisions = {each["impression_id"]: each for each in world.read(world.topics.decisions)}
    del decisions["warm"]
    assert decisions.pop("waited")["arm"] == "C"
    assert len(decisions) == next(numbers) == world.total("shown") - 2
    for decision in decisions.values():
        at = round(datetime.fromisoformat(decision["decided_at"]).timestamp() * 1000)
        running = "ABC"[(at >= first) + (at >= second)]
        assert (decision["arm"], decision["probability"]) == (running, 1)
    assert_a_recount_agrees(world)
