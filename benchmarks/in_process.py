"""`Bandit`, as a program calls it: 10 ads and UUID ids.

Under `make bench ARGS=python` it is timed in turns with Vowpal Wabbit, which runs this module from
an environment of its own.
"""

import random
import subprocess
import sys
import time
import uuid
from pathlib import Path

ARMS = [f"ad-{number}" for number in range(10)]
RATES = {arm: 0.03 + 0.003 * number for number, arm in enumerate(ARMS)}
ATTRIBUTES = {f"a{number}": 4 + 2 * number for number in range(7)}
CALLS, ROUNDS = 100_000, 3
ROOT = Path(__file__).parents[1]


def visits(has_attributes, count=CALLS, seed=0):
    """Each is an impression, and a number that decides whether it is clicked."""
    rng, sizes = random.Random(seed), ATTRIBUTES.items() if has_attributes else ()
    return [
        (
            {"impression_id": str(uuid.UUID(int=rng.getrandbits(128)))}
            | {"context": {name: f"v{rng.randrange(size)}" for name, size in sizes}},
            rng.random(),
        )
        for _ in range(count)
    ]


def by_bandit(has_attributes, policy="adaptive", batch=1, count=CALLS):
    """Microseconds for each decision, with its learning."""
    from adbandit import Bandit

    context = dict.fromkeys(ATTRIBUTES, "category") if has_attributes else {}
    bandit, made = (
        Bandit(ARMS, policy=policy, context=context, seed=0),
        visits(has_attributes, count),
    )
    began = time.perf_counter()
    if batch == 1:
        for impression, luck in made:
            if luck < RATES[bandit.decide(impression)["arm"]]:
                bandit.feedback({"impression_id": impression["impression_id"]})
    else:
        for first in range(0, count, batch):
            impressions, lucks = zip(*made[first : first + batch], strict=True)
            decided = zip(bandit.decide(impressions), lucks, strict=True)
            clicked = [each["impression_id"] for each, luck in decided if luck < RATES[each["arm"]]]
            bandit.feedback([{"impression_id": each} for each in clicked])
    return 1e6 * (time.perf_counter() - began) / count


def by_vowpal(has_attributes):
    from benchmarks.vowpal_model import TASTES_OPTIONS, Model

    model, made = Model(TASTES_OPTIONS), visits(has_attributes)
    began = time.perf_counter()
    for impression, luck in made:
        viewer = " ".join([f"{name}={value}" for name, value in impression["context"].items()])
        chances = model.chances(viewer, ARMS)
        [arm] = random.choices(range(len(ARMS)), chances)
        model.learn(viewer, ARMS, arm, chances[arm], luck < RATES[ARMS[arm]])
    return 1e6 * (time.perf_counter() - began) / CALLS


def report():
    for has_attributes in (False, True):
        print("With seven attributes:" if has_attributes else "With no attributes:")
        peer = [ROOT / ".venv-bench/bin/python", "-m", __name__, str(has_attributes)]
        for _ in range(ROUNDS):
            single, batched = by_bandit(has_attributes), by_bandit(has_attributes, batch=1000)
            vowpal = float(subprocess.check_output(peer, cwd=ROOT))
            print(
                f"  adaptive {single:.0f} µs one at a time and {batched:.0f} µs in batches of "
                f"1,000; Vowpal Wabbit {vowpal:.0f} µs"
            )
    for policy in ("thompson", "ucb"):
        single, batched = (by_bandit(False, policy, batch) for batch in (1, 1000))
        print(f"{policy}: {single:.0f} µs one at a time, and {batched:.0f} µs in batches of 1,000")


if __name__ == "__main__":
    print(by_vowpal(sys.argv[1] == "True"))
