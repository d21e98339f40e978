"""`evaluate`, and `simulate` on a log, as a user runs them."""

import json

import numpy as np
import pytest

from tests.support.logs import drawn, written
from tests.support.servers import ROOT, shared_file
from tests.support.world import run_command

OPEN_BANDIT = "arm=item_id", "reward=click", "probability=propensity_score"


@pytest.mark.parametrize("mappings", [(), OPEN_BANDIT, (*OPEN_BANDIT, "slot=position")])
def test_an_even_split_from_a_public_log_of_thompson_sampling(mappings):
    flags = [word for mapping in mappings for word in ("--column", mapping)]
    done = run_command("evaluate", shared_file("open-bandit-thompson.csv"), *flags)
    even = json.loads(done.stdout)["even_split"]
    assert (round(even["value"], 9), round(even["effective_rows"])) == (0.003189423, 656)
    assert even["low"] < 0.0046 < even["high"]


def test_a_public_even_split_is_replayed_and_its_twin_is_refused():
    done = run_command(
        "simulate", shared_file("open-bandit-random.csv"), "--runs", 1, "--batch", 999
    )
    assert done.stdout.startswith("10,000 of the log's 10,000 rows can be replayed")
    assert "'user_feature_3' as context" in done.stderr
    done = run_command("simulate", shared_file("open-bandit-thompson.csv"), status=1)
    assert "not randomised evenly" in done.stderr


def test_a_pipe_gets_json_and_a_table_keeps_names_as_text(tmp_path):
    odd = np.arange(3000)[:, None] % 2
    log = drawn([0.3, 0.7], np.where(odd, [0.5, 0.1], [0.1, 0.5]), 3000)
    log["arm"] = [{"A": "[red]A", "B": "\x1b[2JB"}[arm] for arm in log["arm"]]
    file = written(tmp_path, log | {"segment": odd[:, 0]})
    piped = run_command("evaluate", file).stdout
    assert piped == run_command("evaluate", file, "--json").stdout
    table = run_command("evaluate", file, "--table").stdout
    assert table.startswith(json.loads(piped)["summary"])
    assert "segment 1   [red]A" in table
    assert "\x1b" not in table


def test_a_log_without_probabilities_is_for_simulate(tmp_path):
    file = ROOT / "tests/inputs/long-log.csv"
    assert "--column probability=NAME" in run_command("evaluate", file, status=1).stderr
    done = run_command("simulate", file, "--runs", 2, "--json", "--plot", tmp_path / "p.svg")
    report = json.loads(done.stdout)
    assert report["usable_rows"] == report["rows"] == len(file.read_text().splitlines()) - 1
    assert list(report["policies"]["ucb"]["shown"]) == ["Blue", "Green", "Red"]
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_a_fixed_split_and_a_decimal_mark_can_be_stated(tmp_path):
    rows = "old;0\n" * 27 + "old;500\n" * 30 + "new;0\n" * 13 + "new;2.500\n" * 30
    (file := tmp_path / "test.csv").write_text("variant;revenue\n" + rows)
    assert "--decimal ," in run_command("evaluate", file, status=1).stderr
    flags = ["--decimal", ","]
    assert "--split new=43,old=57" in run_command("evaluate", file, *flags, status=1).stderr
    flags += ["--split", "old=57,new=43"]
    report = json.loads(run_command("evaluate", file, *flags).stdout)
    assert report["even_split"]["value"] == pytest.approx((30 * 500 / 57 + 30 * 2500 / 43) / 2)
    replay = json.loads(run_command("simulate", file, *flags, "--runs", 1, "--json").stdout)
    assert (replay["usable_rows"], replay["goal"]) == (100, "revenue")


def test_a_log_with_headings_of_its_own_is_replayed_with_column(tmp_path):
    log = drawn([0.5, 0.5], [0.1, 0.5], 200)
    file = written(tmp_path, {"Motiv": log["arm"], "Treffer": log["clicked"]})
    assert "one row per impression" in run_command("simulate", file, status=1).stderr
    flags = "--column", "arm=Motiv", "--column", "reward=Treffer", "--policy", "ucb", "--runs", 1
    assert json.loads(run_command("simulate", file, *flags, "--json").stdout)["usable_rows"] == 200
