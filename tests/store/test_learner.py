"""When a learner folds and fits, on a clock that the test sets, and what it publishes."""

import math
import threading
import uuid
from types import SimpleNamespace

import pytest

from tests.store.bench import Bench, attend
from tests.support.waiting import eventually
from worker.learner import pupil as pupils
from worker.learner.learner import Learner
from worker.learner.pupil import Pupil
from worker.store.definitions import Definitions
from worker.store.keys import announcements_key, plan_key
from worker.store.plans import Announcements, publish_plan, read_plan, read_troubles
from worker.store.presence import Presence, learner_of
from worker.store.scripts import MOST_IDS_PER_CALL


@pytest.fixture
def time(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = clock.thread_time = lambda: clock.now
    monkeypatch.setattr(pupils, "time", clock)
    return clock


@pytest.fixture
def bench(connection):
    return Bench(connection)


@pytest.fixture
def pupil(connection, bench, time):
    show(bench, 100)
    attend(connection, pupil := Pupil(connection, bench.campaign.name))
    return pupil


def show(bench, count):
    bench.decide(*(bench.impression(uuid.uuid4().hex) for _ in range(count)))


def fail(*_):
    raise ZeroDivisionError("no luck")


def test_a_campaign_gets_a_first_plan_at_once_and_no_more_until_there_is_news(connection, bench):
    pupil = Pupil(connection, bench.campaign.name)
    assert [attend(connection, pupil, 0), attend(connection, pupil)] == [True, False]
    assert read_plan(connection, bench.campaign).arms.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("shows", "needed"), [(1, 9), (10, 2)])
def test_large_news_needs_less_spare_time_than_slight(connection, bench, pupil, shows, needed):
    show(bench, shows)
    assert [attend(connection, pupil, idle) for idle in (needed - 0.1, needed)] == [False, True]


def test_a_learner_with_no_time_to_spare_learns_within_ten_seconds(connection, bench, pupil, time):
    show(bench, 1)
    assert not attend(connection, pupil, 0)
    time.now = 8
    assert attend(connection, pupil, 0)


def test_a_busy_learner_fits_each_campaign_at_its_own_turn(connection, time):
    benches, fitted_at = [Bench(connection), Bench(connection)], [[], []]
    some = [Pupil(connection, b.campaign.name, turn=0.25 + n / 2) for n, b in enumerate(benches)]
    for time.now in range(17):
        for bench, pupil, times in zip(benches, some, fitted_at, strict=True):
            show(bench, 1)
            if attend(connection, pupil, 0) and pupil.fitted_at == time.now:
                times.append(time.now)
    assert fitted_at == [[0, 2, 10], [0, 6, 14]]


def test_an_edit_gets_a_plan_at_once(connection, bench, pupil):
    Definitions(connection).save(edited := bench.campaign.revised(paused=["A"]), bench.campaign)
    assert attend(connection, pupil, 0)
    assert read_plan(connection, edited).arms.tolist() == [1, 2]


@pytest.mark.parametrize("policy", ["ucb", "kl-ucb", "uniform"])
def test_some_policies_get_no_plan(connection, policy):
    campaign = Bench(connection, policy=policy).campaign
    assert not attend(connection, Pupil(connection, campaign.name))


def test_a_failed_fit_is_reported_and_tried_again(connection, bench, pupil, time, monkeypatch):
    show(bench, 1)
    with monkeypatch.context() as broken:
        broken.setattr(pupils, "fit_policy", fail)
        attend(connection, pupil)
    why = "the fit failed with ZeroDivisionError: no luck"
    assert read_troubles(connection, [pupil.name]) == {pupil.name: why}
    assert read_plan(connection, bench.campaign) and not attend(connection, pupil)
    time.now = 11
    assert attend(connection, pupil) and read_troubles(connection, [pupil.name]) == {}


def test_a_failed_fold_is_reported_and_stops_no_fit(connection, bench, pupil, time, monkeypatch):
    monkeypatch.setattr(pupils, "compact", fail)
    show(bench, 1)
    time.now = 60
    attend(connection, pupil)
    assert "the fold failed" in read_troubles(connection, [pupil.name])[pupil.name]
    assert pupil.fitted_at == 60


def test_a_slow_fold_is_followed_by_a_rest_unless_counts_are_left(connection, time, monkeypatch):
    bench, left, began = Bench(connection, policy="uniform"), [1, 1], []
    show(bench, 1)

    def slow_fold(*_):
        began.append(time.now)
        time.now += 6
        return bool(left and left.pop())

    monkeypatch.setattr(pupils, "_MOST_UNFOLDED", 1)
    monkeypatch.setattr(pupils, "compact", slow_fold)
    pupil = Pupil(connection, bench.campaign.name)
    while time.now < 50:
        attend(connection, pupil)
        time.now += 2
    assert began == [0, 8, 16, 40] and pupil.is_slow


def test_a_deleted_campaign_leaves_no_plan_and_takes_none(connection, bench, pupil):
    plan = read_plan(connection, bench.campaign)
    Definitions(connection).remove(bench.campaign)
    publish_plan(connection, bench.campaign, plan, 0)
    assert not attend(connection, pupil)
    assert not connection.command("EXISTS", plan_key(connection.namespace, pupil.name))


def test_a_plan_of_another_generation_or_version_is_not_used(connection, bench, pupil):
    assert not read_plan(connection, bench.campaign.model_copy(update={"generation": 2}))
    connection.command("HSET", plan_key(connection.namespace, pupil.name), "plan", b"\x01")
    assert not read_plan(connection, bench.campaign)


def test_a_reader_hears_of_each_new_plan_or_that_it_has_missed_some(connection):
    key, announcements = announcements_key(connection.namespace), Announcements(connection)

    def heard_after(names):
        for name in names:
            connection.call("announce", [key], name)
        return announcements.read()

    assert [heard_after(names) for names in ("a", "bcb", "")] == [None, {"b", "c"}, set()]
    many = list(map(str, range(MOST_IDS_PER_CALL)))
    assert [heard_after(many), heard_after([*many, "a"])] == [set(many), None]
    connection.command("DEL", key)
    assert [heard_after("a"), heard_after("b")] == [None, {"b"}]


def test_spare_time_goes_to_each_campaign_in_turn(connection, time):
    learner, benches = Learner(connection, "worker"), [Bench(connection) for _ in range(3)]
    some = [Pupil(connection, bench.campaign.name) for bench in benches]
    for time.now in range(4):
        for bench in benches:
            show(bench, 1)
        learner._attend(some, False, math.inf)
    assert [pupil.fitted_at for pupil in some] == [1, 2, 3]


def test_a_slow_campaign_holds_up_no_other_and_a_deleted_one_is_let_go(connection, monkeypatch):
    Definitions(connection).remove_namespace()
    slow, quick = Bench(connection), Bench(connection)
    connection.command("HSET", plan_key(connection.namespace, slow.campaign.name), "took_ms", 900)
    fit, is_fitting, may_end = pupils.fit_from_redis, threading.Event(), threading.Event()

    def stuck_if_slow(redis, scope):
        if scope.campaign.name == slow.campaign.name:
            is_fitting.set()
            may_end.wait()
        return fit(redis, scope)

    def when_beating(value):
        Presence(connection).beat("worker", would_keep_house=False)
        return value()

    monkeypatch.setattr(pupils, "fit_from_redis", stuck_if_slow)
    learner = Learner(connection, "worker")
    (running := threading.Thread(target=learner.run)).start()
    try:
        eventually(lambda: when_beating(is_fitting.is_set))
        Definitions(connection).save(edited := quick.campaign.revised(paused=["A"]), quick.campaign)
        eventually(lambda: (plan := read_plan(connection, edited)) and len(plan.arms) == 2)
        Definitions(connection).remove(edited)
        eventually(lambda: when_beating(lambda: list(learner._pupils)), equals=[slow.campaign.name])
    finally:
        learner.stop.set()
        may_end.set()
        running.join()
        Presence(connection).leave("worker", learner_of("worker"))
