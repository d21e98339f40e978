"""A batch that takes several trips to Redis, disturbed between two of them."""

import gc
import json
import weakref
from collections import Counter
from functools import partial

import pytest

from schemas.errors import UnavailableError
from schemas.reading.parser import Parser
from tests.support.pipelines import open_pipeline, roster_of
from tests.support.repairs import fenced_draft, lift
from tests.support.waiting import eventually
from worker.kafka.types import Record
from worker.pipeline.impressions import Answerer
from worker.pipeline.outbox import Outbox
from worker.pipeline.pipeline import MustWaitError
from worker.pipeline.plans import Plans
from worker.store.presence import redis_now

CAMPAIGNS = ["spring"] * 3500 + ["summer"] * 300


@pytest.fixture
def answer(world):
    for name in set(CAMPAIGNS):
        world.create(name, policy="uniform")
    layout, now = world.layout(), redis_now(world.store)
    roster = roster_of(world)
    plans = Plans(world.store, roster)
    answerer = Answerer(world.store, roster, Parser(world.settings), world.kafka, layout, plans)
    events = [{"impression_id": n, "campaign": name} for n, name in enumerate(CAMPAIGNS)]
    records = [Record("t", 0, n, now, None, json.dumps(e).encode()) for n, e in enumerate(events)]

    def answer(outbox=None):
        answerer.apply(records, outbox := outbox or Outbox(10_000))
        return [json.loads(value) for _, value, _ in outbox.decisions]

    return answer


def after_the_first_thousand(world, monkeypatch, disturb):
    calling, waiting = world.store.calling, [disturb]

    def disturbed(calls):
        if waiting and calls and calls[0].script == "decide" and world.total("shown") == 1000:
            waiting.pop()()
        return calling(calls)

    monkeypatch.setattr(world.store, "calling", disturbed)


def assert_each_is_answered_and_counted_once(world, decisions):
    assert sorted(int(d["impression_id"]) for d in decisions) == list(range(len(CAMPAIGNS)))
    for name in set(CAMPAIGNS):
        arms = Counter(d["arm"] for d in decisions if d["campaign"] == name)
        assert world.counts("shown", name) == arms


def test_a_change_of_the_campaign_applies_from_the_next_trip(world, answer, monkeypatch):
    pause = partial(world.campaigns().change, "spring", lambda _: {"paused": ["A"]})
    after_the_first_thousand(world, monkeypatch, pause)
    decisions = answer()
    assert_each_is_answered_and_counted_once(world, decisions)
    arms = [d["arm"] for d in decisions if d["campaign"] == "spring"]
    assert (set(arms[:1000]), set(arms[1000:])) == ({"A", "B"}, {"B"})


def test_a_failed_trip_holds_up_no_earlier_one_and_lets_no_later_one_pass(
    world, answer, monkeypatch
):
    def fail():
        raise UnavailableError("Redis is away")

    after_the_first_thousand(world, monkeypatch, fail)
    with pytest.raises(UnavailableError):
        answer(outbox := Outbox(10_000))
    assert world.total("shown") == len(outbox.decisions) == 1000
    assert_each_is_answered_and_counted_once(world, answer())


def test_a_fence_refuses_the_rest_of_its_campaign_and_no_other(world, answer, monkeypatch):
    after_the_first_thousand(world, monkeypatch, lambda: fenced_draft(world.store, "spring"))
    answers = Counter((d["campaign"], d.get("reason")) for d in answer())
    assert answers == {("spring", None): 1000, ("spring", "in_repair"): 2500, ("summer", None): 300}
    assert (world.total("shown"), world.total("shown", "summer")) == (1000, 300)


def test_a_stored_decision_that_is_read_again_goes_out_and_prolongs_the_repair(world, answer):
    first = answer()
    draft = fenced_draft(world.store, "spring", hold_ms=60_000)
    assert sorted(answer(), key=str) == sorted(first, key=str)
    assert draft.put_in_place("nothing") == "late"


def test_decisions_that_were_stored_go_out_before_the_wait_for_redis(make_world, monkeypatch):
    world = make_world(partitions=1)
    world.create()
    world.flood(range(1500))
    layout = world.layout()
    now = redis_now(world.store)
    events = [json.dumps({"impression_id": n, "campaign": "spring"}).encode() for n in range(1500)]
    batch = [Record(layout.impressions.name, 0, n, now, None, e) for n, e in enumerate(events)]

    def fail():
        raise UnavailableError("Redis is away")

    with open_pipeline(world) as pipeline:
        eventually(lambda: pipeline.consumer.poll(0.2))
        monkeypatch.setattr(pipeline.consumer, "poll", lambda _: batch)
        after_the_first_thousand(world, monkeypatch, fail)
        with pytest.raises(MustWaitError):
            pipeline.work(0)
        pipeline.commit()
    assert len(world.read(world.topics.decisions)) == world.total("shown") == 1000


@pytest.mark.parametrize("hold_ms", [0, 60_000])
def test_feedback_is_committed_unless_a_repair_has_it_held(make_world, client, hold_ms):
    world = make_world(partitions=1, kafka_client=client)
    names = ("spring", "summer")
    for name in names:
        world.create(name)
        world.impress("a", campaign=name)
    layout = world.layout()

    def after_work(value):
        pipeline.work(0.1)
        pipeline.commit()
        return value()

    def committed():
        return [n for [n] in world.kafka.committed(layout.impressions, layout.feedback).values()]

    def clicks():
        return [world.total("clicks", name) for name in names]

    with open_pipeline(world) as pipeline:
        eventually(lambda: after_work(committed), equals=[2, 0])
        draft = fenced_draft(world.store, "spring", hold_ms)
        for name in names:
            world.click("a", campaign=name)
        eventually(lambda: after_work(clicks), equals=[0, 1])
        world.impress("b", campaign="summer")
        eventually(lambda: after_work(committed), equals=[3, 0 if hold_ms else 2])
        lift(draft)
        eventually(lambda: after_work(committed), equals=[3, 2])
        assert clicks() == [1 if hold_ms else 0, 1]


def test_a_deleted_campaign_is_freed(world):
    world.create()
    roster = roster_of(world)
    Plans(world.store, roster).give(roster.find_all().values())
    campaign = weakref.ref(roster.find_all()["spring"].campaign)
    roster.forget_deleted()
    assert campaign()
    world.campaigns().delete("spring")
    roster.forget_deleted()
    gc.collect()
    assert campaign() is None
