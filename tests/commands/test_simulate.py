import json

import pytest

from tests.support.servers import ROOT
from tests.support.world import run_command

SCENARIO = """
ticks = 20
tick_seconds = 10
impressions_per_tick = 100
delay = { kind = "lognormal", median_seconds = 20, sigma = 1 }
arms = [{ name = "$a^", rate = 0.1 }, { name = "b", rate = 0.3 }]
"""


def test_a_scenario_side_by_side_and_repeatable(tmp_path):
    (file := tmp_path / "s.toml").write_text(SCENARIO)
    first, second = (
        json.loads(run_command("simulate", file, "--json", "--plot", tmp_path / "p.svg").stdout)
        for _ in range(2)
    )
    assert first == second
    lost = {name: result["lost_clicks"] for name, result in first["policies"].items()}
    assert lost.pop("uniform") == pytest.approx(200, abs=5)
    assert max(lost.values()) < 120
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_a_click_file_is_scored_against_its_best_ad(tmp_path):
    (file := tmp_path / "clicks.csv").write_text("A,B\n" + "0,1\n" * 10)
    done = run_command("simulate", file, "--policy", "ucb", "--runs", 1, "--batch", 10, "--json")
    result = json.loads(done.stdout)["policies"]["ucb"]
    assert (result["clicks"], result["lost_clicks"]) == (5, 5)


def test_a_skipped_column_is_noted_apart_from_the_result():
    done = run_command(
        "simulate", ROOT / "tests/inputs/viewer-id-column.csv", "--runs", 1, "--json"
    )
    assert list(json.loads(done.stdout)["policies"]["ucb"]["shown"]) == ["Red", "Blue", "Green"]
    assert done.stderr.count("'user_id', is skipped") == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ticks = 20", "ticks = 0", "ticks: must be at least 1"),
        ("ticks = 20", "", "ticks: is missing"),
        ("sigma = 1", "sigma = 0", "sigma: must be more than 0"),
        ('"lognormal"', '"normal"', "delay: 'kind' must be one of 'exponential', 'lognormal'"),
    ],
)
def test_a_scenario_is_refused_in_plain_words(tmp_path, old, new, message):
    (file := tmp_path / "s.toml").write_text(SCENARIO.replace(old, new))
    assert run_command("simulate", file, status=1).stderr.endswith(f"{message}\n")


def test_a_misspelt_key_is_named(tmp_path):
    (file := tmp_path / "s.toml").write_text(SCENARIO.replace("sigma", "sigm"))
    assert "delay.lognormal.sigma" in run_command("simulate", file, status=1).stderr


def test_under_another_goal_only_the_policies_that_serve_it_run(tmp_path):
    shop = 'goal = "revenue"\nconversions = { rate = 0.5, median_value = 10 }\n'
    (file := tmp_path / "s.toml").write_text(SCENARIO + shop)
    results = json.loads(run_command("simulate", file, "--runs", 1, "--json").stdout)["policies"]
    assert list(results) == ["adaptive", "uniform"]
    assert results["uniform"]["lost_revenue"] == pytest.approx(1000, rel=0.1)
    refusal = run_command("simulate", file, "--policy", "ucb", status=1).stderr
    assert "ucb counts only clicks" in refusal
