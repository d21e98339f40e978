"""A batch that takes several trips to Redis, disturbed between two of them."""

import json
from collections import Counter
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from schemas.errors import UnavailableError
from schemas.parsing import Parser
from tests.support.waiting import eventually
from worker.kafka.types import Record
from worker.pipeline.fits import Fits
from worker.pipeline.impressions import Answerer
from worker.pipeline.outbox import Outbox
from worker.pipeline.pipeline import MustWaitError, Pipeline
from worker.pipeline.roster import Roster
from worker.store.draft import Draft
from worker.store.presence import redis_now
from worker.store.states import read_states

CAMPAIGNS = ["spring"] * 3500 + ["summer"] * 300


@pytest.fixture
def answer(world):
    for name in set(CAMPAIGNS):
        world.create(name, policy="uniform")
    layout, now, fits = (
        world.layout(),
        redis_now(world.store),
        Fits(partial(read_states, world.store)),
    )
    roster = Roster(world.store, world.kafka, layout.campaigns, np.random.default_rng(0))
    answerer = Answerer(world.store, roster, Parser(world.settings), world.kafka, layout, fits)
    events = [{"impression_id": n, "campaign": name} for n, name in enumerate(CAMPAIGNS)]
    records = [Record("t", 0, n, now, None, json.dumps(e).encode()) for n, e in enumerate(events)]

    def answer():
        waiting = answerer.apply(records, outbox := Outbox(10_000))
        return [json.loads(value) for _, value, _ in outbox.decisions], waiting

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
    decisions, _ = answer()
    assert_each_is_answered_and_counted_once(world, decisions)
    arms = [d["arm"] for d in decisions if d["campaign"] == "spring"]
    assert (set(arms[:1000]), set(arms[1000:])) == ({"A", "B"}, {"B"})


def test_a_failed_trip_lets_no_later_one_pass_over_its_records(world, answer, monkeypatch):
    def fail():
        raise UnavailableError("Redis is away")

    after_the_first_thousand(world, monkeypatch, fail)
    with pytest.raises(UnavailableError):
        answer()
    assert world.total("shown") == 1000
    assert_each_is_answered_and_counted_once(world, answer()[0])


def test_a_fence_holds_back_the_rest_of_its_campaign_and_no_other(world, answer, monkeypatch):
    draft = Draft(world.store, "spring", "a repair")
    after_the_first_thousand(world, monkeypatch, lambda: draft.fence(""))
    decisions, waiting = answer()
    assert Counter(d["campaign"] for d in decisions) == {"spring": 1000, "summer": 300}
    assert [record.offset for record in waiting] == list(range(1000, 3500))
    draft.put_in_place("nothing")
    assert_each_is_answered_and_counted_once(world, answer()[0])


def test_decisions_beside_a_fenced_campaign_go_out_at_once_and_only_once(make_world):
    world = make_world(partitions=1)
    for name in ("spring", "summer"):
        world.create(name)
        world.impress(f"{name}-1", f"{name}-2", campaign=name)
    draft = Draft(world.store, "spring", "a repair")
    draft.fence("")
    fits, waits = Fits(partial(read_states, world.store)), []

    def work():
        try:
            pipeline.work(0.2)
        except MustWaitError as wait:
            waits.append(wait)
        pipeline.commit()

    def answered():
        return sorted(d["impression_id"] for d in world.read(world.topics.decisions))

    pipeline = Pipeline(world.store, world.kafka, "worker", fits, np.random.default_rng(0))
    with closing(pipeline):
        eventually(lambda: work() or len(waits) >= 3)
        assert answered() == ["summer-1", "summer-2"]
        draft.put_in_place("nothing")
        eventually(lambda: work() or world.total("shown"), equals=2)
    assert answered() == ["spring-1", "spring-2", "summer-1", "summer-2"]
