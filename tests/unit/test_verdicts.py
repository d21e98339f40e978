"""What `stats` concludes. `make bench-verdicts` has the long versions of the repeated runs."""

import numpy as np
import pytest

from adbandit import Bandit
from benchmarks.verdicts import count_claims, is_within_bounds, world
from tests.support.aged import aged_tally
from tests.support.reports import covers, played, report_of
from tests.support.tallies import tally_from
from worker.core.delays import delay_bin

RED_AND_GREEN = [
    {"name": "most", "share": 4, "factors": {"A": 2}},
    {"name": "rest", "share": 1, "factors": {"A": 0.5, "B": 2}},
]
"""With rates of 10%, A earns 17% alone and B earns 12%."""


def usually(holds):
    """Two 95% intervals both hold in nine runs of ten, so one run says little. It takes a seed."""
    return sum(map(holds, range(20))) >= 15


def rates(report):
    return [arm["like_for_like"] for arm in report["arms"]]


@pytest.mark.parametrize("policy", ["adaptive", "thompson", "uniform"])
def test_the_winner_would_do_best_with_all_the_traffic(policy):
    report = played(world(0.1, 0.1, segments=RED_AND_GREEN, ticks=30), policy)
    assert report["winner"] == "A" and rates(report) == pytest.approx([0.17, 0.12], rel=0.12)
    assert [(each["value"], each["best"]) for each in report["audiences"]] == [("rest", "B")]
    assert {s["segment"]: s["best"] for s in report["segments"]} == {"most": "A", "rest": "B"}


def members(hidden):
    others = {"name": "others", "share": 4, "factor": 0.15, "eligible_arms": ["A", "B"]}
    return [{"name": "members", "hidden": hidden}, others | {"hidden": hidden}]


@pytest.mark.parametrize("hidden", [True, False])
@pytest.mark.parametrize("policy", ["adaptive", "thompson", "ucb", "uniform"])
def test_an_ad_for_members_gets_no_credit_for_their_keenness(policy, hidden):
    report = played(world(0.1, 0.1, 0.06, segments=members(hidden), ticks=20), policy)
    a, b, c = report["arms"]
    assert report["winner"] is None and report["leader"] != "C"
    assert c["like_for_like"] < min(a["like_for_like"], b["like_for_like"])
    assert c["like_for_like_high"] < c["rate"]


def test_an_ad_on_a_dull_placement_gets_no_credit_for_that():
    places = [
        {"name": "keen", "share": 4, "eligible_arms": ["A", "B"]},
        {"name": "dull", "factor": 0.3},
    ]
    for seed in range(3):
        report = played(world(0.1, 0.1, 0.1, segments=places, ticks=20), seed=seed)
        assert report["winner"] is None and covers(report, [0.086] * 3)


def test_ads_are_ranked_when_every_impression_has_another_eligible_set():
    ads = [{"rate": rate, "capped": 0.5} for rate in (0.08, 0.04, 0.04, 0.04, 0.02, 0.02)]
    reports = [played(world(*ads, ticks=25), "uniform", seed) for seed in range(12)]
    assert {report["winner"] for report in reports} == {"A"}
    found = np.mean(list(map(rates, reports)), axis=0)
    assert found == pytest.approx([ad["rate"] for ad in ads], rel=0.1)


def placed(*sets):
    """Each set of eligible ads has a placement, twice as keen as the one before."""
    return [
        {"name": arms, "eligible_arms": list(arms), "factor": 2**number, "hidden": True}
        for number, arms in enumerate(sets)
    ]


def test_ads_that_never_met_are_ranked_through_those_that_met_both():
    report = played(world(0.08, 0.04, 0.02, segments=placed("AB", "BC"), ticks=15), "uniform")
    assert report["winner"] == "A" and covers(report, [0.12, 0.06, 0.03])


def test_ads_that_nothing_links_have_no_winner():
    report = played(world(0.02, 0.02, 0.1, 0.02, segments=placed("AB", "CD"), ticks=15), "uniform")
    assert (report["winner"], report["leader"], rates(report)[:2]) == (None, "C", [None, None])
    assert report["verdict"].endswith("Not yet compared with it on like traffic: A, B.")


@pytest.mark.parametrize("policy", ["ucb", "kl-ucb"])
def test_no_verdict_rests_on_restricted_impressions_that_were_not_drawn(policy):
    def with_holdout(share):
        scenario = world(0.2, 0.05, 0.02, segments=placed("AB", "BC"), ticks=10, holdout=share)
        return played(scenario, policy)

    report = with_holdout(0)
    assert rates(report) == [None] * 3 and report["verdict"].endswith("A holdout would.")
    assert with_holdout(0.3)["winner"] == "A"


def test_a_clear_case_has_its_winner_at_once():
    bandit = Bandit(["A", "B"], seed=0)
    decisions = bandit.decide([{"impression_id": n} for n in range(2000)], at=1000)
    liked = [d for n, d in enumerate(decisions) if n % 20 < (4 if d["arm"] == "B" else 1)]
    bandit.feedback([{"impression_id": d["impression_id"]} for d in liked], at=1000)
    assert bandit.stats(at=1000)["verdict"] == "Winner: B, with 95% confidence"


@pytest.mark.parametrize(("clicks", "delays"), [(0, []), (3, [100, 200, 250])])
def test_an_ad_is_not_beaten_while_its_clicks_may_be_on_the_way(clicks, delays):
    def after(seconds):
        tally = tally_from([[0, 0, 0, 5000, 200], [0, 1, 0, 5000, clicks]], now=seconds)
        tally.counts.update(("delay", f"{delay_bin(1000 * delay)}/1") for delay in delays)
        return report_of(tally, window="30m")

    assert (after(300)["judged_shown"], after(300)["winner"]) == (0, None)
    assert after(2100)["winner"] == "0"


@pytest.mark.parametrize("policy", ["adaptive", "uniform"])
def test_after_a_change_the_new_best_ad_wins(policy):
    worn = {"rate": 0.08, "changes": [{"at_tick": 25, "rate": 0.02}]}
    assert played(world(worn, 0.04), policy)["winner"] == "B"


def test_a_paused_ad_neither_wins_nor_stands_in_the_way():
    tally = tally_from([[0, arm, 0, 5000, n] for arm, n in enumerate((900, 300, 100))], now=9)
    assert report_of(tally, paused=["0"])["winner"] == "1"
    assert report_of(tally, paused=["0", "1"])["winner"] is None
    assert report_of(tally, paused=["0", "1", "2"])["leader"] is None


def test_no_ad_stands_out_among_hundreds_of_identical_ones():
    report = report_of(aged_tally([f"ad-{n}" for n in range(500)], 1_772_366_400, segments=0))
    assert max(arm["chance_best"] for arm in report["arms"]) < 0.5
    assert rates(report) == pytest.approx([0.05] * 500, rel=0.08)


def test_the_attributes_that_matter_are_listed_and_idle_ones_are_not():
    context = {
        "device": {"values": 3, "effect": 0.5},
        "country": {"values": 6, "tastes": 0.5},
        "idle": {"values": 8},
        "age": {"edges": [-1, 0, 1]},
        "hour": {"values": 4},
        "page": {"values": 4},
    }
    crossed = [{"attributes": ["hour", "page"], "tastes": 0.5}]
    report = played(world(0.1, 0.1, 0.1, context=context, crossed=crossed, ticks=20))
    found = {" ".join(each["names"]): each for each in report["attributes"]}
    assert found["device"]["base_rate"] and not found["device"]["tastes"]
    assert found["country"]["tastes"] and found["hour page"]["tastes"]
    assert not found.keys() & {"idle", "age"}


def entangled(holdout):
    """Twenty attributes describe only thirty kinds of viewer, of which 21 like A and 9 like B."""
    rng, names = np.random.default_rng(0), [f"a{number}" for number in range(20)]
    kinds = [dict(zip(names, row, strict=True)) for row in rng.integers(3, size=(30, 20)).tolist()]
    bandit = Bandit(["A", "B"], seed=1, holdout=holdout, context=dict.fromkeys(names, "category"))
    for second in range(20):
        viewers = rng.integers(30, size=300).tolist()
        likes = ["A" if kind < 21 else "B" for kind in viewers]
        impressions = [
            {"impression_id": f"{second}-{n}", "context": kinds[kind]}
            for n, kind in enumerate(viewers)
        ]
        decisions = zip(bandit.decide(impressions, at=second), likes, strict=True)
        clicks = [{"impression_id": d["impression_id"]} for d, arm in decisions if d["arm"] == arm]
        bandit.feedback(clicks, at=second)
    return bandit.stats(at=20)


def test_with_entangled_attributes_only_the_holdout_counts():
    report = entangled(holdout=0)
    assert rates(report) == [None, None] and "only a holdout can compare" in report["verdict"]
    report = entangled(holdout=0.2)
    assert report["winner"] == "A" and covers(report, [0.7, 0.3])


@pytest.mark.parametrize(
    ("name", "runs"), [("slow", 12), ("noisy", 12), ("keen-placement", 5), ("better", 5)]
)
@pytest.mark.simulation
def test_identical_ads_seldom_get_a_winner_or_a_lift_and_a_better_ad_mostly_does(name, runs):
    [counts] = count_claims(name, "adaptive", range(runs))
    assert is_within_bounds(name, counts, runs), counts


class Site:
    """A campaign of two ads, which gets a thousand viewers every ten minutes."""

    def __init__(self, seed=0, **terms):
        self.bandit, self.now = Bandit(["A", "B"], seed=seed, **terms), 1_700_000_000
        self._rng = np.random.default_rng(seed)

    def visit(self, ticks, kinds):
        """Each kind of viewer is an impression's fields, and its rates for A and for B."""
        for _ in range(ticks):
            viewers = [kinds[n] for n in self._rng.integers(len(kinds), size=1000)]
            asked = [v | {"impression_id": f"{self.now}-{n}"} for n, (v, _) in enumerate(viewers)]
            decisions = zip(self.bandit.decide(asked, at=self.now), viewers, strict=True)
            clicked = [d for d, (_, r) in decisions if self._rng.random() < r[d["arm"] == "B"]]
            clicks = [{"impression_id": d["impression_id"]} for d in clicked]
            self.bandit.feedback(clicks, at=self.now)
            self.now += 600

    def stats(self, by=None):
        return self.bandit.stats(at=self.now, by=by)


YOUNG, OLD, ALONE = (0.22, 0.15), (0.01, 0.12), [0.115, 0.135]
"""A gets the keener half of the viewers, but B would do better alone."""
AGES = [({"context": {"age": 20}}, YOUNG), ({"context": {"age": 60}}, OLD)]


def coin(*rates):
    return [({"context": {"coin": side}}, rates) for side in (0, 1)]


@pytest.mark.parametrize("context", [{}, {"os": "category"}, {"age": [45]}])
@pytest.mark.simulation
def test_targeting_is_still_undone_once_the_attributes_change(context):
    def is_undone(seed):
        site = Site(seed, holdout=0.1, context={"age": [40]})
        site.visit(20, AGES)
        before = rates(site.stats())
        site.bandit.set(context=context)
        assert rates(site.stats()) == pytest.approx(before)
        site.visit(20, AGES)
        report = site.stats()
        assert report["winner"] != "A"
        return before == pytest.approx(ALONE, rel=0.1) and covers(report, ALONE)

    assert usually(is_undone)


def test_retired_bins_keep_their_own_chances():
    site = Site(holdout=0.2, context={"age": [40]})
    site.visit(10, AGES)
    site.bandit.set(context={"age": [45]})
    report = site.stats("age")
    best = {row["value"]: row["arm"] for row in report["by"]["rows"] if row["chance_best"] > 0.99}
    assert best == {"under 40": "A", "40 or more": "B"} and not report["audiences"]


def test_a_rare_value_does_not_borrow_the_chances_of_the_unknown():
    site = Site(holdout=0.2)
    site.visit(5, [({"segment": "common"}, YOUNG), ({}, OLD)])
    rare = [{"impression_id": n, "segment": "rare", "eligible_arms": [n]} for n in "AB"]
    site.bandit.decide(rare, at=site.now)
    chances = [
        r["chance_best"] for r in site.stats("segment")["by"]["rows"] if r["value"] == "rare"
    ]
    assert chances == pytest.approx([0.5, 0.5], abs=0.05)


@pytest.mark.parametrize("holdout", [0, 0.3])
def test_wear_does_not_pass_for_a_taste_for_an_attribute_declared_later(holdout):
    site = Site(holdout=holdout)
    site.visit(15, coin(0.12, 0.06))
    site.visit(5, coin(0.03, 0.06))
    site.bandit.set(context={"coin": "category"})
    site.visit(20, coin(0.03, 0.06))
    report = site.stats()
    assert not report["attributes"] and not report["audiences"]
    assert report["winner"] != "A" and covers(report, [0.03, 0.06])
    if holdout:
        assert report["leader"] == "B" and rates(report) == pytest.approx([0.03, 0.06], rel=0.2)


def test_a_fall_in_all_rates_is_not_put_down_to_an_attribute_declared_then():
    site = Site()
    site.visit(10, coin(0.1, 0.1))
    site.bandit.set(context={"coin": "category"})
    site.visit(10, coin(0.05, 0.05))
    assert (site.stats()["attributes"], site.stats()["winner"]) == ([], None)


@pytest.mark.simulation
def test_targeting_of_the_viewers_with_no_value_is_undone():
    def is_undone(seed):
        (site := Site(seed)).visit(20, [({"segment": "young"}, YOUNG), ({}, OLD)])
        report = site.stats()
        assert report["winner"] != "A"
        return covers(report, ALONE)

    assert usually(is_undone)


@pytest.mark.simulation
def test_attributes_that_say_the_same_do_not_hide_a_taste():
    names = ["a", "b", "c"]
    kinds = [({"context": dict.fromkeys(names, n)}, r) for n, r in enumerate((YOUNG, OLD))]

    def names_all(seed):
        site = Site(seed, holdout=0.1, context=dict.fromkeys(names, "category"))
        site.visit(20, kinds)
        report = site.stats()
        with_tastes = [each["names"] for each in report["attributes"] if each["tastes"]]
        assert with_tastes == [[name] for name in names]
        return [each["attribute"] for each in report["audiences"]] == names

    assert usually(names_all)


def test_no_leader_is_named_on_targeting_that_nothing_checks():
    site = Site(seed=2, context={"age": [40]})
    site.visit(10, AGES)
    site.bandit.set(context={"age": [45]})
    site.visit(10, AGES)
    report = site.stats()
    assert report["leader"] is None and "takes a holdout" in report["verdict"]


def test_the_interval_of_an_ad_that_fell_alone_reaches_its_latest_rate():
    rows = [[600 * n, 0, 0, 5000, 200 if n < 16 else 150] for n in range(20)]
    rows += [[600 * n, 1, 0, 100, 3] for n in range(20)]
    assert covers(report_of(tally_from(rows, now=12_000)), [0.03, 0.03])
