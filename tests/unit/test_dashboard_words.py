"""The sentences and figures that `stats` and the dashboard share."""

import time
from itertools import pairwise

import pytest

from adbandit import Bandit
from adbandit.dashboard.cache import Cache
from adbandit.dashboard.choices import matches, page_of
from adbandit.report.figures import as_chance, as_rate, as_share
from adbandit.report.history import History
from adbandit.report.pipeline import KAFKA_UNKNOWN
from adbandit.report.problems import with_problems
from adbandit.report.sentences import findings, lift_in_words, summary
from tests.support.reports import report_of
from tests.support.tallies import tally_from, tally_of

NOON = 1_772_366_400


def with_holdout(policy_clicks):
    """The holdout gets 1,000 clicks from 10,000 shows, and the policy has as many shows."""
    rows = [[0, 0, 1, 5000, 800], [0, 1, 1, 5000, 200], [0, 0, 0, 5000, policy_clicks]]
    tally = tally_from([*rows, [0, 1, 0, 5000, 200]], now=100, arms=["A", "B"])
    return report_of(tally, holdout=0.5)


@pytest.mark.parametrize(
    ("lift", "gain", "words"),
    [
        ((0.47, 0.2, 0.8), 1234.5, "at least 640 more clicks (+20.0%) than an even split"),
        ((0.47, 0.2, 0.8), 1234.5, "would have, and most likely about 1,200 more (+47%)."),
        ((-0.2, -0.3, -0.1), -86, "has earned about 86 fewer clicks (-20%) than an even split"),
        ((0.05, -0.1, 0.2), 40, "is +5% so far, which may be chance."),
        (None, None, "the gain over an even split is not known yet."),
    ],
)
def test_the_summary_claims_only_a_gain_that_is_proven(lift, gain, words):
    lift = lift and dict(zip(("value", "low", "high"), lift, strict=True))
    said = summary(with_holdout(800) | {"lift": lift, "gain": gain, "gain_low": 649})
    assert said.startswith("“A” is the winner and gets 50.0% of the shows; ") and words in said


def test_the_gain_is_what_the_policy_earned_beyond_the_holdouts_rate():
    rows = [[0, 0, 1, 5000, 800], [0, 1, 1, 5000, 200], [0, 0, 0, 10_000, 1600]]
    # No holdout ran in the second period, so nothing is claimed for it.
    report = report_of(tally_from([*rows, [90, 0, 0, 10_000, 1600]], now=100), holdout=0.5)
    assert report["gain"] == pytest.approx(600, rel=0.02)


def test_the_summary_without_a_winner_or_a_holdout():
    assert report_of(tally_of([100, 100], [0, 0]))["summary"] == (
        "It is too early to tell which of the 2 ads is best; "
        "the gain over an even split is not known yet."
    )
    assert "“0” leads (its chance" in report_of(tally_of([100, 100], [12, 8]))["summary"]
    alone = report_of(tally_of([900, 100], [90, 8]), paused=["0"], policy="uniform")
    assert alone["summary"] == "“1” is the only ad that is running."
    assert [arm["share"] for arm in alone["arms"]] == [0, 1]


def problems(**changes):
    healthy = {"workers": 2, "waiting": {}, "redis_full": False, "redis_error": None}
    healthy |= {"in_repair": {}, "without_learner": [], "not_learning": {}}
    pipeline = with_problems(KAFKA_UNKNOWN | healthy | changes)
    return [f"{problem['what']} {problem['advice']}" for problem in pipeline["problems"]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"workers": 0, "redis_error": "Redis at a:1 is read-only, as a replica is"}, "primary"),
        (
            {"redis_full": True, "waiting": dict.fromkeys("ab", "Redis is full")},
            "2 of 2 workers are",
        ),
        ({"waiting": {"a": "the topics have changed"}}, "adbandit check"),
        ({"lost_campaigns": list("abcde")}, "5 campaigns: 'a', 'b', 'c' and 2 more"),
        ({"in_repair": {"a": "its history has expired"}}, "cannot repair that. The cause: its"),
        ({"without_learner": ["a"]}, "No learner is running for 1 worker. A worker starts"),
        ({"without_learner": ["a", "b"]}, "new clicks do not change them"),
        ({"not_learning": {"a": "the fit failed"}}, "learned for 'a': the fit failed."),
        ({"lag": {"impressions": 20_000, "feedback": 1}}, "20,001 records behind"),
        ({"kafka_error": "Kafka at a:1 is unavailable: no answer"}, "Bring it back"),
    ],
)
def test_each_trouble_is_told_once_with_its_advice(changes, words):
    [told] = problems(**changes)
    assert words in told and problems() == []


def test_little_is_not_written_as_nothing():
    assert (as_share(0.0001), as_share(0), as_chance(1e-9)) == ("<0.1%", "0.0%", "<0.1%")
    assert as_rate(0.00004, "clicks") == "0.0040%"


@pytest.mark.parametrize(
    ("name", "search"), [("Zürich", "ZURICH"), ("Straße 5", "5 strasse"), ("Łódź", "lodz")]
)
def test_a_search_needs_no_accents(name, search):
    assert matches(name, search) and not matches(name, search + "x")


def test_a_page_that_is_gone_gives_the_nearest():
    assert page_of(range(45), 9, 20) == (
        range(40, 45),
        {"page": 3, "pages": 3, "text": "41–45 of 45"},
    )
    assert page_of([], -1, 20)[0] == []


def test_an_ads_points_hold_all_its_shows_and_clicks():
    rows = [
        [NOON + 60 * n, arm, 0, 1000 // (1 + 99 * arm), 1] for n in range(600) for arm in (0, 1)
    ]
    history = History(tally_from(rows, now=NOON + 36_000, arms=list("ABC")), "clicks")
    for arm, shown in enumerate([600_000, 6000]):
        points = history.rates(arm)
        assert sum(p.shown for p in points) == shown and 5 < len(points) <= 16
        assert sum(p.shown * p.rate for p in points) == pytest.approx(600)
        assert all(a.end <= b.start for a, b in pairwise(points))
    assert history.rates(2) == []
    assert not len(History(Bandit(["A"])._store.tally, "revenue").starts)


def test_a_step_that_has_only_just_begun_joins_the_one_before():
    rows = [[NOON, 0, 0, 500, 0], [NOON + 1, 0, 0, 499, 0], [NOON + 2, 1, 0, 1, 0]]
    assert History(tally_from(rows, NOON + 2), "clicks").shares([1])[:, 0].tolist() == [0, 0.002]


def test_a_result_is_kept_for_a_time_that_goes_by_its_cost():
    def costly():
        began = time.thread_time()
        while time.thread_time() < began + 0.02:
            pass
        return object()

    now = [0]
    cache = Cache(lambda: now[0])
    first, _ = cache.get("key", costly)
    now[0] = 0.1
    assert cache.get("key", costly) == (first, 0.1) and cache.get("other", costly)[0] is not first
    now[0] = 11
    assert cache.get("key", costly)[0] is not first


def played(seconds, delay=0, **terms):
    """Two equal ads at 100 impressions a second, of which every fifth is clicked."""
    bandit = Bandit(["A", "B"], policy="thompson", seed=1, **terms)
    times = [NOON + n / 100 for n in range(100 * seconds)]
    events = [{"impression_id": n} for n in range(len(times))]
    bandit.decide(events, at=times)
    bandit.feedback(events[::5], at=[at + delay for at in times[::5]])
    return bandit.stats(at=NOON + seconds + delay)


def test_a_young_campaign_says_why_it_needs_a_large_lead():
    for seconds, is_young in ((20, True), (100, False)):
        report = played(seconds)
        assert report["is_young"] == is_young
        assert any("only a large lead" in line for line in findings(report)) == is_young


def test_a_lift_that_is_missing_gets_its_true_reason():
    held_out = played(5, holdout=1)
    assert lift_in_words(held_out)[2] == "all traffic is held out"
    assert "gain" not in held_out["summary"]
    assert lift_in_words(played(2, delay=100, holdout=0.5))[2] == "waiting for slow clicks"
