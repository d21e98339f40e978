"""`make bench-policies`: lost clicks of `adaptive` beside `thompson`, on every scenario.

The public data sets are not part of this project. Name them to include them.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import csv
import sys
from collections import defaultdict
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from adbandit.report.campaign import chances_of_best, winner_of
from adbandit.simulator.compare import compare, load_player, standard_error
from adbandit.simulator.play import play_scenario
from adbandit.simulator.scenario import Scenario

POLICIES = ["thompson", "adaptive"]
SCENARIOS = Path(__file__).parent / "scenarios"
UPWORTHY_BATCH = 200


def run(path, runs, policies=POLICIES, segmented=True):
    _, player = load_player(path, None, segmented)
    return compare(player, policies, range(runs), lambda *_: None)


def mean(values):
    return f"{values.mean():,.0f} ± {standard_error(values):,.0f}"


def print_row(name, thompson, adaptive):
    ratio = adaptive.mean() / thompson.mean()
    print(f"| {name} | {mean(thompson)} | {mean(adaptive)} | {ratio:.2f} |")


def steady(rates, ticks, per_tick):
    arms = [{"name": str(number), "rate": rate} for number, rate in enumerate(rates)]
    return Scenario(ticks=ticks, tick_seconds=10, impressions_per_tick=per_tick, arms=arms)


def lost(*job):
    return play_scenario(*job).lost[-1]


def claims_a_winner(arms, seed):
    end = play_scenario(steady([0.03] * arms, 100, 1000), "adaptive", seed).tally
    return winner_of(chances_of_best(end, [True] * arms)) is not None


def upworthy(path, runs):
    """Each headline test is a new campaign, played in whole batches at its observed rates."""
    tests = defaultdict(list)
    for row in csv.DictReader(path.read_text().splitlines()):
        tests[row["test"]].append((int(row["impressions"]), int(row["clicks"])))
    scenarios = [
        steady([clicks / shown for shown, clicks in arms], batches, UPWORTHY_BATCH)
        for arms in tests.values()
        if (batches := sum(shown for shown, _ in arms) // UPWORTHY_BATCH)
    ]
    with Pool() as pool:

        def total(policy, number):
            jobs = [(each, policy, number << 32 | n) for n, each in enumerate(scenarios)]
            return sum(pool.starmap(lost, jobs))

        print_row("Upworthy", *(np.array([total(p, n) for n in range(runs)]) for p in POLICIES))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40, help="per scenario; 0 skips them")
    parser.add_argument("--upworthy", type=Path, help="a CSV of test, arm, impressions, clicks")
    parser.add_argument("--upworthy-runs", type=int, default=4)
    parser.add_argument("--tutorial", type=Path, help="Ads_CTR_Optimisation.csv")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)

    for path in sorted(SCENARIOS.glob("*.toml")) if options.runs else ():
        print_row(path.stem, *(outcome.lost for outcome in run(path, options.runs).values()))
        if "tastes" in path.stem:
            blind = run(path, options.runs, ["adaptive"], segmented=False)["adaptive"]
            print(f"| {path.stem}, segments not told | | {mean(blind.lost)} | |")
    if options.upworthy:
        upworthy(options.upworthy, options.upworthy_runs)
    if options.tutorial:
        for policy, outcome in run(options.tutorial, 200).items():
            worst = np.sort(outcome.clicks)[:2].tolist()
            print(f"Tutorial file, {policy}: {mean(outcome.clicks)} clicks, worst 1% {worst}")
    with Pool() as pool:
        for arms in (2, 10) if options.runs else ():
            claims = pool.starmap(claims_a_winner, [(arms, seed) for seed in range(1000)])
            print(
                f"{arms} identical ads: a winner is claimed in {np.mean(claims):.1%} of 1,000 runs"
            )


if __name__ == "__main__":
    main()
