"""One event at a time, several threads, and a `Bandit` that outlives its process."""

import gzip
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pandas as pd
import pytest

from adbandit import Bandit
from tests.unit.test_rules import NOON


def test_one_dict_gives_one_decision_whose_id_is_optional():
    bandit, asked = Bandit(["A", "B"], seed=0), {"segment": "x"}
    made = [
        bandit.decide(each) for each in (asked, {"impression_id": None}, {"impression_id": np.nan})
    ]
    assert len({each["impression_id"] for each in made}) == 3 and asked == {"segment": "x"}
    assert bandit.decide({"impression_id": 0})["impression_id"] == "0"
    assert bandit.feedback(made[0]) == "credited" and bandit.stats()["clicks"] == 1


def test_a_seed_repeats_the_ids_and_so_the_holdout():
    one, two, unseeded = (Bandit(["A", "B"], seed=n, holdout=0.5) for n in (1, 1, None))
    made = [[each.decide({}, at=NOON) for _ in range(20)] for each in (one, two, unseeded)]
    assert made[0] == made[1] and made[0][0]["impression_id"] != made[2][0]["impression_id"]


def test_feedback_says_what_became_of_each_event():
    bandit = Bandit(["A", "B"], goal="revenue", window="10m")
    bandit.decide([{"impression_id": n, "slots": 1 + (n == "d")} for n in "abcd"], at=NOON)
    order = {"type": "conversion", "event_id": "o-1", "value": 5}
    cases = [
        ("a", {}, "credited"),
        ("a", {}, "duplicate"),
        ("a", order, "credited"),
        ("a", order, "duplicate"),
        ("b", {"type": "not_shown"}, "not_shown"),
        ("b", {}, "unmatched"),
        ("b", order, "unmatched"),
        ("c", {"clicked": False}, "skipped"),
        ("d", {"slot": 3}, "unmatched"),
        ("nobody", {}, "unmatched"),
        ("nobody", order, "unmatched"),
        ("nobody", {"type": "not_shown"}, "unmatched"),
    ]
    events = [{"impression_id": key} | more for key, more, _ in cases]
    assert bandit.feedback(events, at=NOON + 1) == [outcome for *_, outcome in cases]
    assert bandit.feedback({"impression_id": "c"}, at=NOON + 601) == "late"
    assert bandit.feedback({"impression_id": "c"}, at=NOON + 3600) == "late"
    assert bandit.feedback([]) == []

    bandit = Bandit(["A"])
    assert (
        bandit.feedback({"impression_id": bandit.decide({})["impression_id"]} | order) == "skipped"
    )


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_clicks_after_a_large_batch_reach_the_next_single_decision(policy):
    bandit = Bandit(["A", "B"], policy=policy, seed=0)
    wave = bandit.decide([{"impression_id": n} for n in range(20_000)], at=NOON)
    assert bandit.decide({}, at=NOON)["probability"] == pytest.approx(0.5, abs=0.05)
    clicked = [each["impression_id"] for each in wave if each["arm"] == "B"][:40]
    bandit.feedback([{"impression_id": each} for each in clicked], at=NOON + 5)
    decision = bandit.decide({}, at=NOON + 3600)
    assert decision["arm"] == "B" and decision["probability"] > 0.95


def test_a_fit_ends_when_time_alone_has_shown_that_no_click_is_coming():
    bandit = Bandit(["A"], window="2h", seed=0)
    first = bandit.decide([{"impression_id": n} for n in range(20_000)], at=NOON)
    bandit.feedback(first[::20], at=NOON + 1800)
    bandit.set(arms=["A", "B"])
    bandit.decide([{"impression_id": f"b-{n}"} for n in range(3000)], at=NOON + 9000)
    assert "B" in {bandit.decide({}, at=NOON + 9000)["arm"] for _ in range(50)}
    assert {bandit.decide({}, at=NOON + 20_000)["arm"] for _ in range(50)} == {"A"}


def test_another_campaigns_order_counts_for_no_decision_that_still_earns_orders():
    bandit = Bandit(["A"], name="spring", goal="revenue")
    order = bandit.decide({}) | {"type": "conversion", "campaign": "summer"}
    bandit.set(goal="clicks")
    with pytest.raises(ValueError, match="'summer' is not 'spring'"):
        bandit.feedback(order)


def test_a_lone_row_is_not_taken_for_a_list_of_its_values():
    frame, bandit = pd.DataFrame({"impression_id": ["a"], "segment": ["x"]}), Bandit(["A"])
    for row in (next(frame.itertuples()), frame.iloc[0], frame):
        with pytest.raises(ValueError, match="impressions: must be a list of dicts, or one dict"):
            bandit.decide(row)
    assert len(bandit.decide(pd.Series([{"impression_id": "a"}]))) == 1


def test_the_last_of_several_saves_at_once_has_everything(tmp_path):
    bandit = Bandit(["A"])

    def visit(_):
        bandit.decide({})
        bandit.save(tmp_path / "spring")

    with ThreadPoolExecutor(4) as threads:
        for done in range(4, 100, 4):
            list(threads.map(visit, range(4)))
            assert Bandit.load(tmp_path / "spring").stats()["shown"] == done


def test_feedback_from_long_after_its_decision_does_not_stop_a_save(tmp_path):
    bandit = Bandit(["A"])
    bandit.feedback({"impression_id": "i"}, at=NOON)
    bandit.decide({"impression_id": "i"}, at=1000)
    assert through_a_file(bandit, tmp_path).stats()["shown"] == 1


def test_threads_lose_no_count_and_share_no_id(tmp_path):
    bandit = Bandit(["A", "B", "C"], context={"os": "category"})

    def visit(thread):
        ids = []
        for n in range(500):
            ids.append(bandit.decide({"context": {"os": n % 3}})["impression_id"])
            if n % 5 == 0:
                assert bandit.feedback({"impression_id": ids[-1]}) == "credited"
            if n % 100 == thread:
                report = bandit.stats()
                assert report["shown"] == sum(arm["shown"] for arm in report["arms"])
                bandit.set(paused=["ABC"[thread % 3]])
                bandit.save(tmp_path / "spring")
        return ids

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as threads:
            ids = [each for some in threads.map(visit, range(6)) for each in some]
    finally:
        sys.setswitchinterval(usual)
    assert (len({*ids}), bandit.stats()["shown"], bandit.stats()["clicks"]) == (3000, 3000, 600)
    assert Bandit.load(tmp_path / "spring").stats()["shown"] > 400


def busy():
    """With every kind of thing that can be stored. The last 400 decisions wait for feedback."""
    terms = {"context": {"os": "category", "age": [30]}, "flights": {"A": {"min_share": 0.05}}}
    bandit = Bandit([*"ABCDE"], name="spring", seed=2**70, goal="revenue", holdout=0.3, **terms)
    rng = np.random.default_rng(0)
    for tick in range(20):
        asked = [
            {"impression_id": f"{tick}-{n}", "slots": 1 + n % 2, "user_id": f"{tick}-{n}"}
            | {"context": {"os": f"v{n % 40}", "age": n % 60}, "segment": "xy"[n % 2]}
            | ({"eligible_arms": [*"ABC"]} if n % 7 == 0 else {})
            for n in range(400)
        ]
        decisions = bandit.decide(asked, at=NOON + 600 * tick)
        won = [
            d for d in decisions if tick < 19 and rng.random() < (0.6 if d["arm"] == "B" else 0.1)
        ]
        clicks = [{"impression_id": each["impression_id"], "slot": 1} for each in won]
        orders = [each | {"type": "conversion", "value": "9.90"} for each in clicks]
        early = [{"impression_id": f"early-{tick}", "type": "not_shown"}]
        bandit.feedback(clicks + orders + early, at=NOON + 600 * tick)
    bandit.set(arms=[*"ABC"], removed=["E"])
    return bandit


LATER = NOON + 600 * 19 + 1


def through_a_file(bandit, folder):
    bandit.save(str(folder / "spring.bandit"))
    return Bandit.load(folder / "spring.bandit")


@pytest.mark.parametrize("copy", [through_a_file, lambda b, _: pickle.loads(pickle.dumps(b))])
def test_a_copy_knows_all_that_the_original_does(copy, tmp_path):
    original = busy()
    assert original.stats(LATER)["winner"] == "B"
    both = original, copy(original, tmp_path)

    def agree(call):
        one, other = map(call, both)
        assert one == other
        return one

    agree(lambda each: each.stats(LATER + 60, by="os", removed=True))
    events = [
        {"impression_id": f"{tick}-{n}", "slot": 1} for tick in (0, 18, 19) for n in range(50)
    ]
    events += [each | {"type": "conversion", "value": 1} for each in events]
    outcomes = agree(lambda each: each.feedback(events, at=LATER))
    assert {*outcomes} == {"credited", "duplicate", "late", "unmatched"}
    agree(lambda each: each.decide([{"impression_id": f"19-{n}"} for n in range(400)], at=LATER))
    agree(lambda each: each.stats(LATER + 60, by="age"))
    for each in both:
        assert each.decide({"impression_id": "early-19"}, at=LATER)["not_shown"]
        each.set(arms=[*"ABCD"])
        assert not any(arm["paused"] for arm in each.stats(LATER)["arms"])
        for mistake in ({"campaign": "summer"}, LATER), ({}, NOON):
            with pytest.raises(ValueError, match=r"is not 'spring'|backwards"):
                each.decide(*mistake)
        each.decide({}, at=LATER + 3 * 86_400)
        assert each.stats(LATER)["remembered"] == 1


@pytest.mark.parametrize("seed", [None, 0])
def test_the_ids_of_a_process_that_crashed_after_saving_are_not_given_out_again(seed, tmp_path):
    bandit = Bandit(["A", "B"], seed=seed)
    copies = [bandit, through_a_file(bandit, tmp_path), through_a_file(bandit, tmp_path)]
    assert len({each.decide({})["impression_id"] for each in copies}) == 3
    arms = [[each.decide({})["arm"] for _ in range(64)] for each in copies[1:]]
    assert (arms[0] == arms[1]) == (seed is not None)


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    bandit, path = Bandit(["A"]), tmp_path / "spring"
    bandit.save(path)
    bandit.decide({})

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        bandit.save(path)
    assert Bandit.load(path).stats()["shown"] == 0 and [*tmp_path.iterdir()] == [path]
    with pytest.raises(FileNotFoundError, match="nowhere/spring"):
        bandit.save(tmp_path / "nowhere/spring")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda _: b"", "is not a saved Bandit"),
        (lambda _: b"arms = 3", "is not a saved Bandit"),
        (lambda _: pickle.dumps(Bandit(["A"])), "is not a saved Bandit"),
        (lambda _: gzip.compress(b"a,b\n1,2\n"), "is not a saved Bandit"),
        (lambda _: gzip.compress(msgpack.packb([1])), "is not a saved Bandit"),
        (lambda old: old[:-1], "damaged"),
        (lambda old: old[:99] + bytes([old[99] ^ 1]) + old[100:], "damaged"),
        (lambda _: gzip.compress(msgpack.packb({"adbandit": 99})), "needs a later version"),
    ],
)
def test_a_file_that_cannot_be_loaded_is_named_with_the_cause(change, words, tmp_path):
    Bandit(["A"]).save(path := tmp_path / "spring")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=f"spring: it .*{words}"):
        Bandit.load(path)
