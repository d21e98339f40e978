"""Conversions through the topics, a worker and the repair commands."""

import time
from contextlib import closing

from tests.support.http import get
from tests.support.ports import free_port
from tests.support.world import said
from worker.core.changes import Changes
from worker.core.model import Watermarks, digest_of
from worker.core.orders import skip_conversions
from worker.kafka.admin import Admin
from worker.pipeline.feedback import _for_metrics
from worker.pipeline.retry import retry
from worker.replay import revival
from worker.replay.forgotten import looking_up
from worker.store.decisions import forget_some

HOUR = 3_600_000


def earned(world, campaign="spring"):
    return world.total("conversions", campaign), world.total("revenue", campaign)


def letters(world):
    return [(each["reason"], each["detail"]) for each in world.read(world.topics.dead_letters)]


def test_a_shops_own_events_are_counted_audited_and_rebuilt(make_world):
    fields = {"type": "event", "event_id": "order.id", "value": "order.total"}
    world = make_world(feedback_fields=fields, conversion_types="purchase,Signup")
    world.create(arms="A", goal="revenue")
    port = free_port()
    worker = world.start_worker("--http-port", port)
    world.decide("a", "b", "c")
    world.click("a", "a", "c", "nobody", event="PURCHASE", order={"id": 1, "total": "59.90"})
    world.click("a", event="purchase", order={"id": 2, "total": 0.1})
    world.click("b", "b", event="signup", clicked=False)
    world.click("c", event="not_shown")
    world.settle()
    assert earned(world) == (3, 60_000_000)
    for outcome, count in (("conversion_credited", 4), ("conversion_duplicate", 2), ("skipped", 1)):
        assert f'_feedback_total{{outcome="{outcome}"}} {count}.0' in get(port, "/metrics")[1]

    world.redis.hincrby(f"{world.settings.namespace}:{{spring}}:revenue", "A", 1)
    difference = {"what": "revenue of A", "redis": 60_000_001, "expected": 60_000_000}
    assert world.json("audit", "spring", status=1)["differences"] == [difference]

    # The rebuild reads a bad conversion before any worker has made a dead letter of it.
    worker.stop()
    world.click("a", event="purchase", order={"id": 3, "total": -1})
    world.run("rebuild", "spring")
    world.start_worker()
    world.click("a", event="purchase", order={"id": 2, "total": 99})
    world.settle()
    assert earned(world) == (3, 60_000_000)
    [(reason, detail)] = letters(world)
    assert reason == "invalid_field" and detail.startswith("order.total: must be a number")
    world.run("audit", "spring")


def test_a_conversion_that_its_click_redeems_hides_no_skipped_view_from_prometheus():
    changes = Changes()
    skip_conversions(changes, -3)
    changes.add_outcome("conversion_credited", 3)
    changes.add_outcome("skipped", 2)
    assert _for_metrics(changes) == {"skipped": 2, "conversion_credited": 3}


def test_a_conversion_is_a_dead_letter_only_where_some_campaign_could_want_it(world):
    world.create()
    world.start_worker()

    def send_conversions(*campaigns):
        for campaign in campaigns:
            world.click("a", campaign=campaign, type="conversion", value="five")
        world.click("a", campaign="typo", type="conversion", value=5)
        world.settle()

    world.decide("a")
    send_conversions("spring", None)
    assert letters(world) == []

    # No record of this campaign reaches the worker.
    world.create("shop", goal="conversions")
    send_conversions("spring", None)
    assert [reason for reason, _ in sorted(letters(world))] == ["invalid_field", "unknown_campaign"]
    assert world.outcomes() == {"skipped": 2}

    world.create("typo", goal="revenue")
    assert "Sent 1 back" in world.run("dead-letters", "retry").stdout
    world.settle()
    assert world.outcomes("typo")["skipped"] == 1
    for campaign in ("spring", "typo"):
        world.run("audit", campaign)


def test_retried_dead_letters_bring_in_all_that_they_would_have_earned(world, monkeypatch):
    fields = {"feedback_fields": {"value": "amount"}, "click_types": ["tap", "click"]}
    fixed = world.settings.model_copy(update=fields)
    env = fixed.as_environment()
    world.create(arms="A", window="1s", conversion_window="1h", max_age="30s")
    worker = world.start_worker()
    for decision, word in zip(world.decide(*"abc"), ("tap", "tap", "click"), strict=True):
        world.click(decision["impression_id"], event=word, timestamp=decision["decided_at"])
    world.click("c", type="conversion", value="4 EUR", amount=4)
    world.settle()
    time.sleep(1)
    later = int(time.time() * 1000) + 60_000
    campaign, checkpoint = world.definitions.get("spring"), world.state().checkpoint
    forget_some(world.store, [campaign], checkpoint, Watermarks(later, later))
    world.click("a", type="conversion", value=1, amount=1)
    world.settle()
    assert (world.state().remembered, earned(world)) == (1, (0, 0))

    # A decision keeps its conversion window when the campaign loses it.
    world.campaigns().change("spring", lambda _: {"conversion_window": None})
    worker.stop()
    worker = world.start_worker(env=env)
    keys = [key for key in world.redis_keys() if "spring" in key]
    backup = {key: world.store.command("DUMP", key) for key in keys}
    recall = revival.recall

    def recall_just_after_a_conversion(*arguments):
        monkeypatch.undo()
        world.click("b", type="conversion", value=2, amount=2)
        world.settle()
        return recall(*arguments)

    monkeypatch.setattr(revival, "recall", recall_just_after_a_conversion)
    with closing(Admin(fixed)) as admin:
        assert retry(world.store, admin) == (3, 0, 0, 0)
    world.settle()

    def assert_exact():
        assert (world.total("clicks"), earned(world)) == (3, (3, 7_000_000))
        world.run("audit", "spring", env=env)

    assert_exact()
    worker.stop()
    world.redis.delete(*(key for key in world.redis_keys() if "spring" in key))
    world.store.command_all([("RESTORE", key, 0, value) for key, value in backup.items()])
    world.redis.hset(f"{world.settings.namespace}:{{spring}}:v3:ledger", "server", "another")
    said(world.start_worker(env=env), "against the topics")
    assert_exact()
    world.run("rebuild", "spring", env=env)
    assert_exact()

    # The letter of a conversion can be nearly that old window younger than its decision.
    campaign, wanted = world.definitions.get("spring"), {digest_of("c"): later + HOUR // 2}
    with looking_up(world.kafka, world.layout(), [campaign], {"spring": wanted}) as join:
        assert [len(story.decisions) for story in join.stories("spring")] == [1]
