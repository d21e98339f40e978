"""`make bench-policies`: lost clicks of `adaptive` beside `thompson` and the fair rivals.

Name some scenarios to run only those. The public data sets are not part of this project. Give
their paths to include them.
"""

import os

# Each core plays runs of its own, so threads inside NumPy would only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import csv
import subprocess
import sys
from collections import defaultdict
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from adbandit.simulator.compare import compare, standard_error
from adbandit.simulator.loading import LogOptions, load
from adbandit.simulator.play import play_scenario, worker_for
from adbandit.simulator.scenario import Scenario, load_scenario
from benchmarks import mushroom
from benchmarks.rivals import Gaussian, PerSegment, lost_by

POLICIES = ["thompson", "adaptive"]
VOWPAL = "Vowpal Wabbit"
ROOT = Path(__file__).parents[1]
SCENARIOS = {path.stem: path for path in sorted((ROOT / "benchmarks/scenarios").glob("*.toml"))}
BENCH_PYTHON = ROOT / ".venv-bench/bin/python"
UPWORTHY_BATCH = 200
HIGHEST_RATIOS = {
    "delayed": 0.6,
    "newcomer": 0.25,
    "fatigue": 0.15,
    "tide": 0.5,
    "wear": 0.3,
    "targeted": 0.4,
    "capped": 0.5,
    "slow-best": 0.5,
    "many": 0.6,
    "bot": 0.7,
}
"""Of the loss of `adaptive` to that of `thompson`. The tests hold one run of most to these."""


def lost(scenario, policy, seed, segmented=True):
    return play_scenario(scenario, policy, seed, segmented).lost[-1]


def lost_per_segment(scenario, seed):
    return lost_by(PerSegment(scenario, seed), scenario, seed)


def lost_by_gaussian(scenario, seed):
    return lost_by(Gaussian(scenario, seed), scenario, seed)


def lost_by_vowpal(path, seed):
    command = [BENCH_PYTHON, "-m", "benchmarks.vowpal", path.resolve(), str(seed)]
    return float(subprocess.check_output(command, cwd=ROOT))


def lost_on_mushroom(path, policy, seed):
    scenario, ticks = mushroom.one_pass(path, seed)
    return lost_by(worker_for(scenario, policy, seed), scenario, seed, ticks)


def lost_on_upworthy(scenarios, policy, seed):
    return sum(lost(each, policy, seed << 32 | number) for number, each in enumerate(scenarios))


def scenario_players(path):
    """By the name of each contender, what takes a seed and gives the loss in the goal."""
    scenario = load_scenario(path)
    if scenario.goal != "clicks":
        ours = partial(lost, scenario, "adaptive")
        return {"Gaussian Thompson": partial(lost_by_gaussian, scenario), "adaptive": ours}
    players = {
        # It reads nothing of the viewers, and runs quicker if they are not counted.
        "thompson": partial(lost, scenario, "thompson", segmented=False),
        "adaptive": partial(lost, scenario, "adaptive"),
    }
    if not all(segment.hidden for segment in scenario.segments):
        players["`thompson` per segment"] = partial(lost_per_segment, scenario)
        players["`adaptive`, segments not told"] = partial(players["adaptive"], segmented=False)
    if scenario.context:
        players[VOWPAL] = partial(lost_by_vowpal, path)
    return players


def upworthy_players(path):
    """Each headline test is a new campaign, played in whole batches at its observed rates."""
    tests = defaultdict(list)
    for row in csv.DictReader(path.read_text().splitlines()):
        tests[row["test"]].append((int(row["impressions"]), int(row["clicks"])))
    scenarios = [
        Scenario(
            ticks=batches,
            tick_seconds=10,
            impressions_per_tick=UPWORTHY_BATCH,
            arms=[{"name": n, "rate": clicks / shown} for n, (shown, clicks) in enumerate(arms)],
        )
        for arms in tests.values()
        if (batches := sum(shown for shown, _ in arms) // UPWORTHY_BATCH)
    ]
    return {policy: partial(lost_on_upworthy, scenarios, policy) for policy in POLICIES}


def mushroom_players(path):
    players = {policy: partial(lost_on_mushroom, path, policy) for policy in POLICIES}
    return players | {VOWPAL: partial(lost_by_vowpal, path)}


def mean(values):
    error = standard_error(values)
    return f"{values.mean():,.0f}" + ("" if error is None else f" ± {error:,.0f}")


def print_rows(name, losses):
    """One against `thompson`, and one against each other rival, on the seeds that both played."""
    adaptive = losses.pop("adaptive")
    for rival, theirs in losses.items():
        ours, label = adaptive[: len(theirs)], f"`{rival}`" if rival in POLICIES else rival
        ratio = f"{ours.mean() / theirs.mean():.2f}" if theirs.any() else ""
        print(f"| {name} | {len(theirs)} | {label} | {mean(theirs)} | {mean(ours)} | {ratio} |")


def print_table(cases, vowpal_runs):
    """Each case is a name, its players and a number of runs. Returns those over their ratio."""
    print("| Scenario | Runs | Rival | Its loss | `adaptive` | Ratio |")
    print("|---|---|---|---|---|---|")
    with Pool() as pool:
        # All runs are queued at once, so that no core waits for the last run of a row.
        queued = defaultdict(lambda: defaultdict(list))
        for name, players, runs in cases:
            for contender, player in players.items():
                for seed in range(min(runs, vowpal_runs) if contender == VOWPAL else runs):
                    queued[name][contender].append(pool.apply_async(player, [seed]))
        missed = []
        for name, jobs in queued.items():
            losses = {who: np.array([job.get() for job in jobs[who]]) for who in jobs}
            ratio = HIGHEST_RATIOS.get(name)
            if ratio and losses["adaptive"].mean() >= ratio * losses["thompson"].mean():
                missed.append(name)
            print_rows(name, losses)
    return missed


def print_tutorial(path, runs):
    player = load(path, None, segmented=False, of_log=LogOptions(), on_note=print)
    for policy, outcome in compare(player, POLICIES, range(runs), lambda *_: None).items():
        worst = np.sort(outcome.clicks)[:2].tolist()
        print(f"Tutorial file, {policy}: {mean(outcome.clicks)} clicks, the worst two {worst}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--runs", type=int, default=40, help="per scenario; 0 skips them")
    parser.add_argument(
        "--vowpal-runs",
        type=int,
        default=0,
        help="of Vowpal Wabbit, which is slow; none by default",
    )
    parser.add_argument("--upworthy", type=Path, help="a CSV of test, arm, impressions, clicks")
    parser.add_argument("--upworthy-runs", type=int, default=4)
    parser.add_argument("--mushroom", type=Path, help="a CSV of the class and its attributes")
    parser.add_argument("--mushroom-runs", type=int, default=10)
    parser.add_argument("--tutorial", type=Path, help="Ads_CTR_Optimisation.csv")
    parser.add_argument("--tutorial-runs", type=int, default=200)
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"there is no scenario {min(unknown)!r}: choose from {', '.join(SCENARIOS)}")
    for path in filter(None, (options.upworthy, options.mushroom, options.tutorial)):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    if options.vowpal_runs and not any(ROOT.glob(".venv-bench/lib/*/site-packages/vowpalwabbit")):
        parser.error("Vowpal Wabbit is not installed: run `make .venv/installed-bench`")
    sys.stdout.reconfigure(line_buffering=True)

    names = dict.fromkeys(options.scenarios or SCENARIOS)
    cases = [(name, scenario_players(SCENARIOS[name]), options.runs) for name in names]
    if options.upworthy:
        cases.append(("Upworthy", upworthy_players(options.upworthy), options.upworthy_runs))
    if options.mushroom:
        cases.append(("Mushroom", mushroom_players(options.mushroom), options.mushroom_runs))
    missed = print_table(cases, options.vowpal_runs)
    if options.tutorial:
        print_tutorial(options.tutorial, options.tutorial_runs)
    if missed:
        sys.exit(f"`adaptive` lost more than HIGHEST_RATIOS allows in: {', '.join(missed)}")


if __name__ == "__main__":
    main()
