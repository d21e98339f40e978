"""How often `evaluate`'s intervals hold the truth, and how long it takes on a large log.

    python -m benchmarks.evaluate [WORLD…] [--runs 50]
    python -m benchmarks.evaluate --speed [--rows 1000000]

docs/evaluate.md gives the results.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from adbandit.evaluate.audiences import learn
from adbandit.evaluate.report import evaluate
from adbandit.evaluate.weights import of_even_split
from adbandit.simulator.scenario import Scenario
from benchmarks.logs import simulated
from schemas.times import rfc3339


def world(policy, *ads, **keys):
    """20,000 impressions in 20 ticks. An ad is a rate, or its keys."""
    arms = [
        {"name": chr(ord("A") + number)} | (ad if type(ad) is dict else {"rate": ad})
        for number, ad in enumerate(ads)
    ]
    traffic = {"ticks": 20, "tick_seconds": 60, "impressions_per_tick": 1000}
    return Scenario.model_validate(traffic | {"arms": arms} | keys), policy


FIVE = 0.02, 0.03, 0.04, 0.05, 0.06
RISER = {"rate": 0.01, "changes": [{"at_tick": 10, "rate": 0.1}]}
SHOP = {"rate": 0.3, "median_value": 20, "sigma": 1, "large_share": 0.005, "large_factor": 30}
REVENUE = {"goal": "revenue", "conversions": SHOP}
PLACEMENTS = [
    {"name": "keen", "share": 1, "factor": 3, "hidden": True},
    {"name": "other", "share": 4, "factor": 0.6, "eligible_arms": ["A", "B"], "hidden": True},
]
TASTES = {"device": {"values": 3, "effect": 0.3, "tastes": 0.5}, "idle": {"values": 4}}
WORLDS = {
    "close": world("adaptive", 0.03, 0.032, 0.034),
    "five": world("adaptive", *FIVE),
    "five-thompson": world("thompson", *FIVE),
    "five-holdout": world("adaptive", *FIVE, holdout=0.05),
    "far-thompson": world("thompson", 0.05, 0.1, 0.3, impressions_per_tick=200),
    "riser": world("adaptive", RISER, 0.03, 0.04),
    "ucb": world("ucb", *FIVE, impressions_per_tick=250),
    "ucb-holdout": world("ucb", *FIVE, impressions_per_tick=250, holdout=0.1),
    "placements": world("adaptive", 0.03, 0.035, 0.02, segments=PLACEMENTS),
    "tastes": world("adaptive", 0.04, 0.04, 0.04, context=TASTES, holdout=0.1),
    "slots": world("adaptive", *FIVE, slots=[1, 0.4], holdout=0.1, impressions_per_tick=500),
    "users": world("adaptive", *FIVE, holdout=0.1, users={"count": 2000, "effect": 0.8}),
    "revenue": world("adaptive", *FIVE, **REVENUE),
    "revenue-holdout": world("adaptive", *FIVE, holdout=0.1, **REVENUE),
    "revenue-uniform": world("uniform", *FIVE, **REVENUE),
}


def against_the_truth(scenario, policy, seed):
    """Each estimate of one log, as its kind, the estimate and the true value."""
    log, rates, even_split = simulated(scenario, policy, seed)
    report, first = evaluate(log), log.first_slots()
    yield "even", report["even_split"], even_split
    for arm, found in enumerate(report["arms"]):
        yield "arms", found, rates[first.sets[first.eligible, arm], arm].mean()
    cut = (best := report["best_per_audience"])["learned_on"]
    choices = learn(first.where(slice(cut)))[1].choices(first.where(slice(cut, None)))
    yield "audience", best, rates[cut:][np.arange(len(choices)), choices].mean()
    yield "normal", normal_interval(log), even_split


def normal_interval(log):
    """The textbook interval for an even split, by the delta method."""
    weights = of_even_split(log, is_holdout=False).weights
    value = np.average(log.rewards, weights=weights)
    reach = 1.96 * np.linalg.norm(weights * (log.rewards - value)) / weights.sum()
    return {"value": value, "low": value - reach, "high": value + reach}


def coverage(names, runs):
    print("| World | Even split: null | held | width | Each ad: null | held |", end=" ")
    print("Per audience: null | held | Normal interval held |\n" + "|---" * 9 + "|")
    everything = defaultdict(list)
    for name in names:
        by_kind = defaultdict(list)
        first_seed = list(WORLDS).index(name) << 32
        for seed in range(first_seed, first_seed + runs):
            for kind, found, truth in against_the_truth(*WORLDS[name], seed):
                for table in (by_kind, everything):
                    table[kind].append((found, truth))
        _print_row(f"`{name}`", by_kind)
    _print_row("All", everything)


def _print_row(name, by_kind):
    def figures(kind):
        told = [(each, truth) for each, truth in by_kind[kind] if each["value"] is not None]
        null = f"{1 - len(told) / len(by_kind[kind]):.0%}"
        if not told:
            return [null, "", ""]
        held = np.mean([each["low"] <= truth <= each["high"] for each, truth in told])
        width = np.median([(each["high"] - each["low"]) / truth for each, truth in told])
        return [null, f"{held:.1%}", f"{width:.1f}"]

    cells = figures("even") + figures("arms")[:2] + figures("audience")[:2]
    print("|", " | ".join([name, *cells, figures("normal")[1]]), "|", flush=True)


def export_like(rows):
    """The columns of an export with 20 ads and three attributes, and not in order of time."""
    rng, names = np.random.default_rng(0), [f"ad-{number}" for number in range(20)]
    chances = rng.dirichlet(np.full(len(names), 4), 1000)[np.arange(rows) * 1000 // rows]
    arms = (chances.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)
    clicked = rng.random(rows) < 0.03
    return {
        "time": 1_800_000_000_000 + np.arange(rows) * 80 + rng.integers(1000, size=rows),
        "impression_id": [f"impression-{number}" for number in range(rows)],
        "slot": [1] * rows,
        "arm": [names[arm] for arm in arms],
        "probability": chances[np.arange(rows), arms].tolist(),
        "eligible_arms": [names] * rows,
        "policy": ["adaptive"] * rows,
        "segment": rng.choice(["new", "returning"], rows).tolist(),
        "context.device": rng.choice(["phone", "desktop", "tablet"], rows).tolist(),
        "context.country": [f"country-{number}" for number in rng.integers(30, size=rows)],
        "holdout": [False] * rows,
        "clicked": clicked.tolist(),
        "window_open": [False] * rows,
    }


def speed(rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = export_like(rows)
    as_text = {
        "time": map(rfc3339, columns["time"].tolist()),
        "eligible_arms": [json.dumps(columns["eligible_arms"][0])] * rows,
    }
    with tempfile.TemporaryDirectory() as folder:
        text, parquet = Path(folder, "log.csv"), Path(folder, "log.parquet")
        pq.write_table(pa.table(columns | {"time": columns["time"].astype("M8[ms]")}), parquet)
        with text.open("w", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*(columns | as_text).values(), strict=True)])
        del columns, as_text
        parsing = "import csv, sys\nfor _ in csv.reader(open(sys.argv[1])): pass"
        for label, arguments in {
            "Python's csv module, only to split the CSV": ["-c", parsing, text],
            "evaluate, CSV": ["-m", "adbandit", "evaluate", text],
            "evaluate, Parquet": ["-m", "adbandit", "evaluate", parquet],
        }.items():
            before = os.times()
            subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
            print(f"{label}: {sum(os.times()[2:4]) - sum(before[2:4]):.1f} CPU seconds", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("worlds", nargs="*", metavar="WORLD", help=", ".join(WORLDS))
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    if options.speed:
        speed(options.rows)
    else:
        coverage(options.worlds or WORLDS, options.runs)
