import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbandit.simulator.play import play_table
from producer.click_file import ClickFile
from schemas.campaign import POLICY_NAMES, Campaign
from tests.support.draws import first_picks, fitted_sampler, impression
from tests.support.servers import shared_file
from tests.support.tallies import table_of, tally_of
from worker.core.chances import Chances, Scope
from worker.core.model import AGREED, HELD, NO_ARM
from worker.core.periods import by_period, period_lengths
from worker.core.plan import Draws, LevelIndex, Plan
from worker.core.sampler import Sampler
from worker.core.table import Table
from worker.model.beliefs import betas
from worker.policies import POLICIES
from worker.policies.kl_ucb import upper_bound


def picks(policy, shown, clicks, count, eligible=None, paused=()):
    tally = tally_of(shown, clicks)
    campaign = Campaign(name="c", generation=1, arms=tally.arms, paused=[*paused], policy=policy)
    found = first_picks(
        fitted_sampler(campaign, tally), [impression(eligible_arms=eligible)] * count
    )
    return np.array([pick.arm for pick in found]), np.array([pick.probability for pick in found])


@pytest.fixture(scope="module")
def tutorial():
    return np.array(list(ClickFile(shared_file("Ads_CTR_Optimisation.csv"))))


def test_ucb_gives_the_published_result(tutorial):
    run = play_table(tutorial, 1, "ucb", 0)
    assert run.clicks == 2178
    assert run.tally.shown_and_clicks()[0].tolist() == [
        705,
        387,
        186,
        345,
        6323,
        150,
        292,
        1170,
        256,
        186,
    ]


@pytest.mark.parametrize(
    ("batch", "clicks"), [(100, 2206), (500, 2271), (1000, 2248), (10_000, 1249)]
)
def test_ucb_narrows_its_bonus_inside_a_batch(tutorial, batch, clicks):
    assert play_table(tutorial, batch, "ucb", 0).clicks == clicks


@pytest.mark.parametrize("policy", ["ucb", "kl-ucb"])
def test_untried_arms_go_first_in_order_and_the_first_wins_a_tie(policy):
    assert picks(policy, [9, 0, 9, 0], [9, 0, 9, 0], 2)[0].tolist() == [1, 3]
    assert picks(policy, [50, 50], [5, 5], 4)[0].tolist() == [0, 1, 0, 1]


@given(st.floats(0, 0.99), st.floats(1e-7, 0.02))
def test_the_kl_bound_spends_its_budget(mean, budget):
    q = upper_bound(mean, budget)
    spent = (1 - mean) * math.log((1 - mean) / (1 - q)) + (mean * math.log(mean / q) if mean else 0)
    assert q > mean and spent == pytest.approx(budget, rel=1e-3)


@pytest.mark.parametrize(
    ("shown", "clicks"),
    [
        ([0, 3, 10], [0, 3, 1]),
        ([10**7, 10**7, 500], [30_000, 30_200, 1]),
        ([10**6, 2000, 0], [45_000, 80, 0]),
        (list(range(100, 6100, 100)), [n // 30 + n % 7 for n in range(100, 6100, 100)]),
    ],
)
def test_the_chance_of_best_is_that_of_textbook_draws(shown, clicks):
    alpha, beta = 1.0 + np.array(clicks), 1.0 + np.array(shown) - clicks
    draws = np.random.default_rng(0).beta(alpha, beta, (100_000, len(shown)))
    for eligible in (np.ones(len(shown), bool), np.arange(len(shown)) > 0):
        wins = np.bincount((draws * eligible).argmax(axis=1), minlength=len(shown)) / len(draws)
        assert betas(alpha, beta).chance_of_best(eligible) == pytest.approx(wins, abs=0.01)


@pytest.mark.parametrize("policy", POLICY_NAMES[:2] + POLICY_NAMES[-1:])
@pytest.mark.parametrize("one_mask_each", [False, True])
def test_each_arm_comes_up_as_often_as_its_probability_says(policy, one_mask_each):
    count, limits = 200_000, {"eligible": list("013")} if one_mask_each else {"paused": "2"}
    arms, chances = picks(policy, [300, 200, 900, 40], [30, 18, 200, 3], count, **limits)
    assert set(arms) == {0, 1, 3}
    for arm in (0, 1, 3):
        [chance] = set(chances[arms == arm].round(12))
        assert (arms == arm).mean() == pytest.approx(chance, abs=4 * math.sqrt(chance / count))


@pytest.mark.parametrize("policy", POLICY_NAMES)
def test_a_hopeless_arm_is_chosen_when_it_alone_is_eligible(policy):
    arms, chances = picks(policy, [10**7, 10**7], [5 * 10**6, 0], 3, ["1"])
    assert (arms.tolist(), chances.tolist()) == ([1] * 3, pytest.approx([1] * 3))


@given(st.lists(st.tuples(st.integers(0, 10**9), st.floats(0, 1)), min_size=1, max_size=30))
def test_any_counts_give_proper_chances(arms):
    shown, clicks = [n for n, _ in arms], [int(n * rate) for n, rate in arms]
    for policy in ("adaptive", "thompson"):
        tally = tally_of(shown, clicks)
        fit = POLICIES[policy].fit(
            tally, Scope.of(Campaign(name="c", generation=1, arms=tally.arms))
        )
        chances = fit(np.ones(len(arms), bool), [()]).probabilities
        assert chances.sum() == pytest.approx(1) and (chances >= 0).all()


@given(st.lists(st.integers(0, 10**7), min_size=1), st.integers(0, 10**7), st.integers(0, 10**7))
def test_folding_in_steps_equals_folding_once(seconds, first, later):
    rows = table_of([[second, second % 3, 0, 1, 0] for second in seconds])
    once = by_period(rows, first + later)
    assert by_period(by_period(rows, first), first + later).rows() == once.rows()
    assert once["shown"].sum() == len(seconds)


def test_a_year_of_history_is_small_and_has_no_gaps():
    now = 1_800_000_000
    seconds = np.concatenate([np.arange(now - 365 * 86_400, now, 500), np.arange(now - 9000, now)])
    rows = Table.of(len(seconds), second=seconds, shown=1)
    starts = by_period(rows, now)["second"]
    assert len(starts) < 160
    assert (starts + period_lengths(starts, now))[:-1].tolist() == starts[1:].tolist()


@pytest.mark.parametrize("count", [1, 3, 100])
def test_ready_chances_are_drawn_by_as_often_as_they_say_in_each_segment(count):
    table = np.array([[0.5, 0, 0.5], [0.1, 0.2, 0.7], [0, 1, 0]])
    campaign = Campaign(name="spring", generation=1, arms=list("abcd"), paused=["b"], holdout=0.5)
    sampler = Sampler(campaign, np.random.default_rng(0))
    # Of ten draws, each arm wins as many as its chance says.
    rates = np.array([np.eye(3).repeat((10 * row).astype(int), axis=0) for row in table])
    index = LevelIndex([0], {("segment", "x"): (0, 1), ("segment", "y"): (0, 2)}, [])
    sampler.use(Plan(sampler.scope.active, Draws(index, rates, np.ones((3, 3)))))
    kept_in, held_out = b"\x80\0\0\0", b"\x7f\xff\xff\xff"
    asked = [(kept_in, "stranger"), (kept_in, "x"), (kept_in, "y"), (held_out, "x")] * 3000
    drawn = []
    for first in range(0, len(asked), count):
        some = [impression(digest=d, segment=s) for d, s in asked[first : first + count]]
        drawn += (
            (p.picks[0].arm, p.picks[0].probability, p.holdout) for p in sampler.propose(some)
        )
    for kind, chances in enumerate([*table, [1 / 3] * 3]):
        arms, probabilities, holdouts = np.array(drawn[kind::4]).T
        expected, arms = np.insert(chances, 1, 0), arms.astype(int)
        assert probabilities.tolist() == expected.astype(np.float32)[arms].tolist()
        assert np.bincount(arms, minlength=4) / 3000 == pytest.approx(expected, abs=0.03)
        assert set(holdouts) == ({HELD, AGREED} if kind == 3 else {0})


@pytest.mark.parametrize("policy", POLICY_NAMES)
def test_with_every_ad_paused_there_is_no_arm(policy):
    assert picks(policy, [5, 5], [1, 1], 2, paused="01")[0].tolist() == [NO_ARM] * 2


def test_a_rival_is_drawn_among_the_other_eligible_ads_by_their_chances():
    campaign = Campaign(name="spring", generation=1, arms=list("abcd"))
    sampler, count = Sampler(campaign, np.random.default_rng(0)), 30_000
    shares = np.array([0.6, 0.3, 0.1, 5])
    sampler.use(lambda eligible, _: Chances(shares * eligible / (eligible @ shares)[..., None]))
    lists = [list("abc")] * count + [None, list("abcd"), ["d"], []]
    found = first_picks(sampler, [impression(eligible_arms=names) for names in lists])
    assert [pick.rival for pick in found[count:]] == [NO_ARM, NO_ARM, 3, NO_ARM]
    points = np.zeros((4, 4))
    for pick in found[:count]:
        points[pick.arm, pick.rival] += 1 - pick.probability
    even = np.outer(shares[:3], shares[:3]) * (1 - np.eye(3))
    assert points[:3, :3] / count == pytest.approx(even, abs=0.005)
