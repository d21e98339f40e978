"""What keeps a large campaign small must not change what is counted or learned."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest

from adbandit import Bandit
from schemas.campaign import Campaign
from schemas.limits import MAX_ARMS, MAX_SLOTS
from tests.support.draws import first_picks, impression
from tests.support.memory import Shape
from tests.support.tallies import tally_from
from worker.core.chances import Scope
from worker.core.context import Values
from worker.core.sampler import Sampler
from worker.core.table import Pairs, Table
from worker.core.tally import Tally
from worker.kafka.types import MAX_BATCH_BYTES, Record, in_batches, size_of
from worker.model import condensing, regression
from worker.model.crosses import find_crosses
from worker.model.levels import Levels
from worker.model.positions import in_one_position
from worker.policies import POLICIES, fit_policy

NOON = 1_790_000_000


def peak_mb(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def shown_by_slot(shows):
    """A tally of one ad, from its shows as values × slots."""
    value, slot = np.indices(shows.shape).reshape(2, -1) + 1
    viewers = np.column_stack([Pairs.kind(slot, False), shows.ravel(), 0 * slot, value])
    timeline = Table.of(len(slot), slot=slot, shown=shows.ravel()).summed()
    return Tally(["A"], timeline=timeline, pairs=Pairs.of_viewers(viewers))


def test_twenty_slots_make_three_rows_for_a_pair():
    pairs = shown_by_slot(np.ones((1, MAX_SLOTS), int)).pairs
    assert pairs.rows("slot", "shown") == [[1, 1], [2, 1], [3, 18]]


@pytest.mark.parametrize(
    ("worth", "error"),
    [
        ([1, 0.2, 0.7], 1e-9),
        ([1, 0.9, 0.1, 0.6], 1e-9),
        (np.arange(1, 21) ** -0.7, 0.01),
        (np.arange(1, 21) ** -1.2, 0.05),
        (np.linspace(1, 0.3, 20), 0.05),
    ],
)
def test_viewers_who_saw_an_ad_in_other_slots_get_their_own_exposure(worth, error):
    rising = np.arange(1, len(worth) + 1)
    shows = 100 * np.array([rising, rising[::-1]])
    tally = in_one_position(shown_by_slot(shows), np.append(1, worth))
    assert tally.pairs["shown"] == pytest.approx(shows @ worth, rel=error)
    assert tally.pairs["shown"].sum() == pytest.approx(tally.timeline["shown"].sum())


def test_no_slot_counts_for_less_than_nothing():
    worth = np.append(np.ones(4), np.full(MAX_SLOTS - 3, 0.001))
    shows = np.zeros((2, MAX_SLOTS), int)
    shows[0, 2:4], shows[1, -1] = 1000, 1
    assert in_one_position(shown_by_slot(shows), worth).pairs["shown"].min() > -1e-9


def test_a_regression_by_few_ads_at_a_time_gives_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    design = rng.standard_normal((7, 30, 5))
    given = design.swapaxes(1, 2) @ design, rng.standard_normal((7, 5)), np.array([0, 0, 1, 1, 1])
    whole = regression.regress(*given, np.full((2, 2), 0.1))
    monkeypatch.setattr(regression, "_NUMBERS_AT_ONCE", 60)
    for found, expected in zip(
        regression.regress(*given, np.full((2, 2), 0.1)), whole, strict=True
    ):
        assert found == pytest.approx(expected)


@pytest.mark.parametrize(("ads", "crosses"), [(20, [("a", "b")]), (MAX_ARMS, [])])
def test_a_cross_gets_effects_only_where_there_is_room(ads, crosses):
    one, other = np.indices((4, 4)).reshape(2, -1)
    arm, cell = np.indices((20, 16)).reshape(2, -1)
    clicks = np.where(one == other, 300, 100)[cell]
    viewers = [
        np.column_stack([0 * arm + measure, amounts, arm, one[cell] + 1, other[cell] + 5])
        for measure, amounts in enumerate([0 * arm + 1000, clicks])
    ]
    arms = list(map(str, range(ads)))
    tally = tally_from([[0, n, 0, 16_000, 2400] for n in range(20)], 100, arms)
    tally.values = Values((name, str(n)) for name in "ab" for n in range(4))
    tally.pairs = Pairs.of_viewers(np.concatenate(viewers))
    scope = Scope.of(
        Campaign(name="c", generation=1, arms=arms, context=dict.fromkeys("ab", "category"))
    )
    assert find_crosses(Levels(tally, scope.active, scope.attributes)) == crosses


def test_too_many_duels_count_as_duels_with_the_field(monkeypatch):
    monkeypatch.setattr(condensing, "_MOST_ROWS", 3)
    arm, rival = [0, 0, 1, 1, 2], [2, 3, 1, 3, 1]
    timeline = Table.of(5, arm=arm, restricted=1, rival=rival, wins=[1, 2, 4, 8, 16])
    rows = condensing.condensed(Tally(["A", "B", "C"], timeline=timeline)).timeline
    assert rows.rows("arm", "rival", "wins", "losses") == [
        [0, 0, 3, 20],
        [1, 0, 12, 1],
        [2, 0, 16, 10],
    ]


def test_a_fit_of_many_ads_under_many_line_ups_finds_the_best_in_little_memory():
    arms = list(map(str, range(MAX_ARMS)))
    period, lineup, arm = np.indices((100, 131, 3)).reshape(3, -1)
    arm = np.where(arm, (17 * lineup + period) % 900 + 900 * arm - 899, 0)
    cells = {"second": NOON - 1.15**period * 9, "lineup": lineup + 1, "arm": arm}
    tally = Tally(arms, read_to=1000 * NOON)
    tally.add_rows(Table.of(len(arm), **cells, shown=1000, clicks=np.where(arm, 10, 50)))
    sampler = Sampler(Campaign(name="c", generation=1, arms=arms), np.random.default_rng(0))
    assert peak_mb(lambda: sampler.use(fit_policy(sampler.scope, tally, 1000 * NOON))) < 100
    drawn = first_picks(sampler, [impression(eligible_arms=["0", "101", "1001"])] * 100)
    assert Counter(pick.arm for pick in drawn)[0] > 90


@pytest.mark.parametrize("policy", POLICIES)
def test_a_full_call_is_drawn_in_little_memory(policy):
    campaign = Campaign(name="c", generation=1, arms=list(map(str, range(MAX_ARMS))), policy=policy)
    sampler, drawn = Sampler(campaign, np.random.default_rng(0)), []
    sampler.use(fit_policy(sampler.scope, Tally(campaign.arms), 0))
    lists = [campaign.arms[n : n + 3] for n in range(1000)]
    asked = [impression(each[0], eligible_arms=each, user_id=each[0], slots=2) for each in lists]
    assert peak_mb(lambda: drawn.extend(sampler.propose(asked))) < 25
    assert len(drawn) == 1000
    for n, proposal in enumerate(drawn):
        first, second = (pick.arm for pick in proposal.picks)
        assert first != second and {first, second} <= {n, n + 1, n + 2}


def test_a_bandit_with_twenty_slots_and_all_attributes_counts_and_reports_in_little_memory():
    shape = Shape(ads=100, labels=12, plain=True)
    bandit = Bandit(shape.arms, context=dict.fromkeys(shape.attributes, "category"), seed=0)

    def play():
        for numbers in (range(200), range(200, 400)):
            bandit.decide(shape.impressions(numbers), NOON)
            bandit.feedback(shape.feedback(numbers), NOON)
        assert bandit.stats(NOON)["shown"] == 8000

    assert peak_mb(play) < 300


def test_batches_keep_the_order_and_the_size():
    sizes = np.random.default_rng(0).integers(MAX_BATCH_BYTES // 8, size=100).tolist()
    records = [Record("t", 0, n, 0, b"k" * size, None) for n, size in enumerate(sizes)]
    records.append(Record("t", 0, 100, 0, None, b"v" * 2 * MAX_BATCH_BYTES))
    *batches, last = in_batches(records)
    assert [record for batch in (*batches, last) for record in batch] == records
    assert max(map(size_of, batches)) <= MAX_BATCH_BYTES and len(last) == 1
