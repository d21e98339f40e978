import doctest
import json
import re
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime
from types import MappingProxyType

import jsonschema
import numpy as np
import pytest

import adbandit.bandit
from adbandit import Bandit
from tests.support.servers import ROOT, shared_file
from tests.unit.test_rules import NOON, events

DECISION_SCHEMA = json.loads((ROOT / "docs/schemas/decision.schema.json").read_text())


def python_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_tutorials_loop_gives_the_courses_result(monkeypatch, capsys):
    monkeypatch.chdir(shared_file("Ads_CTR_Optimisation.csv").parent)
    exec(python_in("docs/tutorial.md")[0], {})
    assert capsys.readouterr().out == "2178\n"


def test_the_manuals_examples(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert doctest.testmod(adbandit.bandit) == (0, 5)
    names = {}
    for example in python_in("docs/python.md"):
        exec(example, names)
    assert capsys.readouterr().out == "credited\n1\n25 to 35\n3\nlate\n"


def test_decisions_are_those_of_the_topic():
    bandit = Bandit(["A", "B", "C"], paused=["C"], policy="uniform", name="spring")
    some, none = bandit.decide(events(7, segment=True) + events(8, eligible_arms=["C"]), at=NOON)
    for decision in (some, none):
        jsonschema.validate(decision, DECISION_SCHEMA)
    assert some.items() >= {"impression_id": "7", "probability": 0.5, "segment": "true"}.items()
    bandit.set(context={"age": [30]})
    [rich] = bandit.decide(events(9, context={"age": 20}, eligible_arms=["A"]), at=NOON)
    jsonschema.validate(rich, DECISION_SCHEMA)
    assert (rich["context"], rich["rival"]) == ({"age": "under 30"}, "A")
    assert not {"context", "rival", "weight"} & some.keys()
    assert (some["campaign"], some["decided_at"]) == ("spring", "2026-03-01T12:00:00.000Z")
    assert (none["arm"], none["reason"]) == (None, "no_eligible_arm")
    json.dumps(bandit.stats(), allow_nan=False)


def test_a_seed_repeats_a_run_and_what_is_returned_is_the_callers_own():
    one, two = (Bandit(["A", "B"], seed=3) for _ in range(2))
    first = one.decide(events(*range(50)), at=0)
    assert first == two.decide(events(*range(50)), at=0)
    first[0]["source"]["offset"] = first[0]["arm"] = None
    assert one.decide(events(0), at=1) == two.decide(events(0), at=1)


def test_values_from_numpy_and_the_standard_library():
    bandit, id_ = Bandit(np.arange(2), seed=np.int64(1)), uuid.UUID(int=1)
    impressions = events(np.int64(7), id_, eligible_arms=np.array([1]))
    decisions = bandit.decide(map(MappingProxyType, impressions), at=NOON + np.arange(2))
    assert [(d["impression_id"], d["arm"]) for d in decisions] == [("7", "1"), (str(id_), "1")]
    happened = datetime.fromtimestamp(NOON + 1, UTC)
    bandit.feedback(events(7.0, timestamp=happened) + events(id_, clicked=np.False_), NOON + 2000)
    assert (bandit.stats()["clicks"], bandit.stats()["skipped"]) == (1, 1)


def test_set_keeps_the_counts_and_pauses_what_is_left_out():
    bandit = Bandit(["A", "B", "C"], paused=["B"], policy="ucb")
    bandit.decide(events(1))

    def paused():
        return [arm["arm"] for arm in bandit.stats()["arms"] if arm["paused"]]

    bandit.set(arms=["D", "B", "C"], window="1h")
    bandit.feedback(events(1))
    assert paused() == ["A", "B"] and bandit.stats()["arms"][0]["clicks"] == 1
    assert {decision["arm"] for decision in bandit.decide(events(2, 3, 4))} == {"C", "D"}
    bandit.set(paused=["A", "B"])
    bandit.set(arms=["A", "B", "C", "D"])
    assert paused() == ["B"] and bandit.stats()["window"] == "1h"


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda b: b.decide([*events("new"), {}]), r"impressions\[1\]: impression_id: is missing"),
        (lambda b: b.decide("new"), "must be a list of dicts"),
        (lambda b: b.decide(["new"]), r"impressions\[0\]: .*object"),
        (lambda b: b.decide(events("new", object())), r"impressions\[1\]: .*part of an event"),
        (lambda b: b.decide(events("new", campaign="summer")), "'summer' is not 'spring'"),
        (lambda b: b.decide(events("new"), at=NOON - 1), "backwards"),
        (lambda b: b.decide(events("new", "newer"), at=[NOON + 2, NOON + 1]), "backwards"),
        (lambda b: b.decide(events("new"), at=[NOON, NOON]), "a list of 1"),
        (lambda b: b.decide(events("new"), at=NOON * 1000), "in seconds"),
        (lambda b: b.decide(events("new"), at=float("nan")), "in seconds"),
        (lambda b: b.decide(events("new"), at="noon"), "in seconds"),
        (lambda b: b.feedback(events("a") + events("a", event="view")), r"feedback\[1\]: .*event"),
        (lambda b: b.feedback(None), "must be a list of dicts"),
        (lambda b: b.stats(at=-1), "in seconds"),
        (lambda b: b.set(policy="ucb", paused=["Z"]), "'Z' is not one of the arms"),
        (lambda b: b.set(window=30), "window: must be a duration"),
        (lambda b: b.set(windw="1h"), "windw: is not a known key"),
        (lambda b: b.set(context={"age": [25, 18]}), "context.age: needs 1 to 31 edges"),
        (lambda _: Bandit([]), "arms: must list at least 1"),
        (lambda _: Bandit("AB"), "arms: must be a list"),
        (lambda _: Bandit(["A"], seed=-1), "seed"),
    ],
)
def test_bad_input_raises_one_clear_error_and_changes_nothing(mistake, words):
    bandit, untouched = (Bandit(["A", "B"], name="spring", seed=1) for _ in range(2))
    for each in (bandit, untouched):
        each.decide(events("a"), at=NOON)
    with pytest.raises(ValueError, match=words):
        mistake(bandit)
    assert bandit.stats(NOON) == untouched.stats(NOON)
    assert bandit.decide(events(*range(20)), NOON) == untouched.decide(events(*range(20)), NOON)


def test_empty_batches_and_a_look_at_the_stats_change_nothing():
    bandit = Bandit(["A"])
    bandit.decide(events("a"), at=NOON)
    assert bandit.decide([], at=[]) == []
    bandit.feedback([])
    bandit.stats(time.time())
    bandit.feedback(events("a"), at=NOON + 1)
    assert bandit.stats(NOON)["clicks"] == 1


@pytest.mark.parametrize("policy", ["adaptive", "ucb"])
def test_memory_stays_flat(policy):
    bandit = Bandit(["A", "B"], policy=policy, window="1m")
    for minute in range(700):
        bandit.decide(events(*range(10 * minute, 10 * minute + 10)), at=NOON + 60 * minute)
        bandit.feedback(events(f"nobody-{minute}"), at=NOON + 60 * minute)
    store = bandit._store
    assert bandit.stats(NOON)["shown"] == 7000 and bandit.stats(NOON)["remembered"] == 60
    assert len(store.memory().early) < 5 and len(store.tally.recent) < 500


def run_script(folder, source):
    (folder / "app.py").write_text(source)
    return subprocess.run([sys.executable, folder / "app.py"], capture_output=True, text=True)


def test_importing_loads_nothing_heavy_and_bandit_no_client(tmp_path):
    source = """import sys, adbandit
assert not {"numpy", "pydantic"} & set(sys.modules)
adbandit.Bandit(["A"]).stats()
assert not {"kafka", "redis", "matplotlib", "typer"} & set(sys.modules)"""
    assert run_script(tmp_path, source).stderr == ""


@pytest.mark.parametrize("own", ["schemas.py", "worker.py", "schemas/__init__.py"])
def test_a_users_module_that_hides_ours_is_named(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).touch()
    said = run_script(tmp_path, "from adbandit import Bandit").stderr
    assert f"ImportError: {tmp_path / own} hides adbandit's own package" in said


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
@pytest.mark.parametrize("clicks", [1, 600], ids=["one click", "enough to fold the store"])
def test_only_a_newer_show_makes_old_periods_longer(policy, clicks):
    bandit = Bandit(["A", "B"], policy=policy, window="1d", holdout=0.5, seed=1)
    for second in range(10):
        asked = [{"impression_id": f"i-{60 * second + n}"} for n in range(60)]
        bandit.decide(asked, at=NOON + second)

    def periods():
        return {*bandit._store.state(1000 * (NOON + 7200)).as_last_written().timeline["second"]}

    before = periods()
    assert len(before) == 10
    for number in range(clicks):
        bandit.feedback([{"impression_id": f"i-{number}"}], at=NOON + 3600)
    assert bandit.stats(at=NOON + 7200)["clicks"] == clicks
    assert periods() == before
    bandit.decide([{"impression_id": "later"}], at=NOON + 7200)
    assert len(periods()) <= 3


def test_a_simulation_with_the_same_seed_does_not_tie_viewers_to_ads():
    is_phone = np.random.default_rng(7).random(2000) < 0.5
    decisions = Bandit(["A", "B"], seed=7).decide([{"impression_id": n} for n in range(2000)])
    assert np.mean(is_phone == [each["arm"] == "A" for each in decisions]) == pytest.approx(
        0.5, abs=0.05
    )
