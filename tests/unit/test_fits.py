import threading
import tracemalloc
import weakref
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from tests.support.aged import aged_tally
from tests.support.tallies import tally_of
from tests.support.waiting import eventually
from worker.core.context import Values
from worker.core.sampler import Sampler
from worker.core.state import State
from worker.core.table import Pairs
from worker.pipeline import fits as fits_module
from worker.pipeline import pace
from worker.pipeline.fits import Fits, Fitted

FIRST_IS_BEST, SECOND_IS_BEST = ([1000, 1000], [500, 0]), ([1000, 1000], [0, 500])


class Store:
    """It notes each read, and the thread's fits wait until it is `open`."""

    def __init__(self):
        self.counts, self.errors = {}, []
        self.in_batch, self.fitted, self.checked = [], [], Counter()
        self.open, self.waiting = threading.Event(), threading.Event()
        self.open.set()

    def read(self, campaigns, parts):
        names = [campaign.name for campaign in campaigns]
        if threading.current_thread().name != "fits":
            self.in_batch.append((names, set(parts)))
        elif "timeline" in parts:
            self.waiting.set()
            assert self.open.wait(30)
            if self.errors:
                raise self.errors.pop()
            self.fitted += names
        else:
            self.checked.update(names)
        return [State(tally_of(*self.counts.get(n, FIRST_IS_BEST)), 100_000) for n in names]


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def fits(store):
    with closing(Fits(store.read)) as fits:
        yield fits
    store.open.set()


def fitted(name="spring", arms=("0", "1"), **terms):
    campaign = Campaign(name=name, generation=1, arms=list(arms), **terms)
    return Fitted(campaign, Sampler(campaign, np.random.default_rng(0)))


def propose(one, count=1):
    """The arm that is shown most, with its probability."""
    arms, chances, *_ = one.sampler.propose([b""] * count, [None] * count, [(None,)] * count)
    return Counter(zip(arms, chances, strict=True)).most_common(1)[0][0]


def settle(*watched):
    eventually(lambda: not any(each.has_stand_in or each.has_news for each in watched))


def test_while_fits_are_blocked_decisions_go_by_totals_that_took_one_read(store, fits):
    store.open.clear()
    many = [fitted(str(number)) for number in range(50)]
    fits.refresh(many)
    assert store.waiting.wait(30)
    for each in many:
        fits.refresh([each])
        assert propose(each, 9) == (0, pytest.approx(0.9995))
    assert store.in_batch == [([each.campaign.name for each in many], {"totals"})]
    assert not store.fitted


def test_a_batch_is_followed_by_a_fit_and_a_quiet_campaign_gets_none(store, fits):
    busy, quiet = fitted("busy"), fitted("quiet")
    fits.refresh([busy, quiet])
    settle(busy, quiet)
    for _ in range(3):
        before = len(store.fitted)
        fits.refresh([busy])
        settle(busy)
        assert store.fitted[before:] == ["busy"]
    eventually(lambda: store.checked["quiet"] > 1)
    assert store.fitted.count("quiet") == 1


def test_clicks_after_the_last_impression_are_learned_before_the_next(store, fits):
    fits.refresh([one := fitted()])
    settle(one)
    store.counts["spring"] = [1000, 1000], [500, 900]
    eventually(lambda: len(store.fitted) == 2)
    settle(one)
    assert propose(one, 9)[0] == 1


def test_first_fits_go_first_and_then_the_most_news_for_its_size(store, fits):
    store.counts["large"] = [10**12, 10**12], [10**10, 10**10]
    large, small, blocker = fitted("large"), fitted("small"), fitted("blocker")
    fits.refresh([large, small, blocker])
    settle(large, small, blocker)
    store.open.clear()
    store.waiting.clear()
    fits.refresh([blocker])
    assert store.waiting.wait(30)
    store.fitted.clear()
    fits.refresh([large, small, new := fitted("new")])
    propose(large, 1000)
    propose(small, 100)
    store.open.set()
    settle(large, small, new)
    assert store.fitted == ["blocker", "new", "small", "large"]


def test_the_thread_outlasts_an_outage(store, fits, monkeypatch):
    monkeypatch.setattr(fits_module, "_RETRY_SECONDS", 0)
    store.errors += [UnavailableError("Redis is away")] * 2
    fits.refresh([one := fitted()])
    settle(one)
    fits.refresh([one])
    assert not store.errors


def test_any_other_error_in_the_thread_is_raised_by_refresh(store, fits):
    store.errors.append(ZeroDivisionError())
    fits.refresh([one := fitted()])
    with pytest.raises(ZeroDivisionError):
        eventually(lambda: fits.refresh([one]))


def test_a_dropped_campaign_is_freed_and_closing_ends_the_thread(fits):
    fits.refresh([one := fitted()])
    settle(one)
    sampler = weakref.ref(one.sampler)
    del one
    eventually(lambda: sampler() is None)
    fits.close()
    eventually(lambda: not fits._thread.is_alive())


@pytest.mark.parametrize(
    ("policy", "reuse"), [("ucb", True), ("kl-ucb", True), ("adaptive", False), ("thompson", False)]
)
def test_ucb_and_a_seeded_worker_fit_inside_each_batch(store, policy, reuse):
    fits, one = Fits(store.read, reuse), fitted(policy=policy)
    for best, counts in enumerate([FIRST_IS_BEST, SECOND_IS_BEST]):
        store.counts["spring"] = counts
        fits.refresh([one])
        assert propose(one, 9)[0] == best
    assert fits._thread.ident is None


def test_work_beyond_a_burst_is_paid_for_by_resting_but_a_stall_is_not(monkeypatch):
    class Clock:
        now = computed = 0.0

        def monotonic(self):
            return self.now

        def thread_time(self):
            return self.computed

        def wait(self, seconds):
            self.now += seconds

    monkeypatch.setattr(pace, "time", clock := Clock())
    paced = pace.Pace(clock)
    clock.now += 100
    paced.rest(0.05)
    assert clock.now == 100
    for _ in range(1000):
        clock.now, clock.computed = clock.now + 0.001, clock.computed + 0.001
        paced.rest(0.05)
    assert clock.now - 100 == pytest.approx(20, rel=0.02)
    before, clock.computed = clock.now, clock.computed + 3
    paced.rest(0.05)
    assert clock.now - before == pytest.approx(5, rel=0.02)


NOW = 1_800_000_000


def refit(one, tally):
    one.policy.refit(one.sampler, tally, 1000 * NOW, rest=lambda: None)


def traced(work):
    """The bytes that it leaves allocated, and the most that it has at once."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_a_batch_finds_every_segments_chances_ready_and_they_take_little_room(monkeypatch):
    one = fitted(arms=map(str, range(10)), holdout=0.1)
    tally = aged_tally(one.campaign.arms, NOW, seconds=60)
    kept, _ = traced(lambda: refit(one, tally))
    assert kept < 300_000
    monkeypatch.setattr(Sampler, "draw", None)
    viewers = [(label,) for _, label in tally.values.names]
    assert len(one.sampler.propose([b"\xff" * 14] * 64, [None] * 64, viewers).arms) == 64


def test_the_threads_fit_tells_viewers_apart():
    one = fitted(context={"device": "category"})
    tally = tally_of([2000, 2000], [500, 500])
    tally.values = Values([("device", "tv"), ("device", "phone")])
    cells = {"arm": [0, 0, 1, 1], "value": [1, 2, 1, 2], "other": [1, 2, 1, 2]}
    pairs = Pairs.of(4, **cells, shown=1000, clicks=[450, 50, 50, 450])

    def read(_campaigns, parts):
        return [State(replace(tally, recent_pairs=[pairs] * ("pairs" in parts)), 100_000)]

    with closing(Fits(read)) as fits:
        fits.refresh([one])
        settle(one)
    viewers = [(None, "tv"), (None, "phone")]
    assert one.sampler.propose([b""] * 2, [None] * 2, viewers).arms == [0, 1]


@pytest.mark.parametrize("policy", ["adaptive", "thompson", "ucb", "uniform"])
def test_paused_ads_take_next_to_no_memory(policy):
    arms = list(map(str, range(2000)))
    one = fitted(arms=arms, paused=arms[:-10], policy=policy)
    tally = aged_tally(arms, NOW, segments=2, seconds=300)

    def work():
        one.policy.refit(one.sampler, tally, 1000 * NOW)
        proposals = one.sampler.propose([b""] * 200, [arms[-12:-5]] * 200, [("s-0",)] * 200)
        assert set(proposals.arms) <= set(range(1990, 1995))

    assert traced(work)[1] < 2_000_000
