"""How often `stats` names a winner or a lift, when someone looks after every tick.

    python -m benchmarks.verdicts [WORLD…] [--runs 100] [--policy adaptive]

docs/verdicts.md gives the results.
"""

import argparse
from collections import Counter

from adbandit.report.verdict import Verdict
from adbandit.simulator.play import play_scenario
from adbandit.simulator.scenario import Scenario
from schemas.campaign import POLICY_NAMES


def world(*ads, **keys):
    """100,000 shows in 50 minutes, with a 10% holdout. An ad is a rate, or its keys."""
    arms = [
        {"name": chr(ord("A") + number), "rate": 0.03} | (ad if type(ad) is dict else {"rate": ad})
        for number, ad in enumerate(ads)
    ]
    traffic = {"ticks": 50, "tick_seconds": 60, "impressions_per_tick": 2000, "holdout": 0.1}
    return Scenario.model_validate(traffic | {"arms": arms} | keys)


def placements(hidden):
    """A fifth of the traffic is five times as keen, and C runs only there."""
    return [
        {"name": "keen", "share": 1, "factor": 3, "hidden": hidden},
        {"name": "other", "share": 4, "factor": 0.6, "eligible_arms": ["A", "B"], "hidden": hidden},
    ]


SLOW = {"delay": {"kind": "lognormal", "median_seconds": 300, "sigma": 1}}
QUICK = {"delay": {"kind": "exponential", "mean_seconds": 10}}
NOISY = {"noise": 0.3}
KEEN_DEVICES = {"device": {"values": 3, "effect": 0.5}, "idle": {"values": 8}}

IDENTICAL = {
    "two": world(0.03, 0.03),
    "five": world(*[0.03] * 5),
    "twenty": world(*[0.03] * 20),
    "no-holdout": world(0.03, 0.03, holdout=0),
    "slow": world(QUICK, SLOW, tick_seconds=120),
    "noisy": world(NOISY, NOISY),
    "noisy-no-holdout": world(NOISY, NOISY, holdout=0),
    "noisy-and-busy": world(NOISY, NOISY, ticks=20, impressions_per_tick=10_000),
    "keen-placement": world(0.03, 0.03, 0.03, segments=placements(hidden=True)),
    "keen-segment": world(0.03, 0.03, 0.03, segments=placements(hidden=False)),
    "capped": world({"capped": 0.5}, {"capped": 0.1}),
    "tide": world(0.03, 0.03, tick_seconds=4 * 3600, tide={"amplitude": 0.6, "period_ticks": 6}),
    "context": world(0.03, 0.03, context=KEEN_DEVICES),
}
"""Any winner is false here, and so is any lift."""
A_IS_BEST = {
    "better": world(0.03, 0.02),
    "better-no-holdout": world(0.03, 0.02, holdout=0),
    "better-with-context": world(0.03, 0.02, context=KEEN_DEVICES),
}
WORLDS = IDENTICAL | A_IS_BEST


def claims(scenario, policy, seed):
    """All that was claimed at any look of one run."""
    claimed = set()

    def look(campaign, tally):
        verdict = Verdict.of(campaign, tally)
        if verdict.winner is not None:
            claimed.update(["winner", campaign.arms[verdict.winner]])
        if verdict.lift and not verdict.lift.low <= 0 <= verdict.lift.high:
            claimed.update(["lift", "gain" if verdict.lift.low > 0 else "loss"])

    play_scenario(scenario, policy, seed, watch=look)
    return claimed


def count_claims(name, policy, seeds):
    return Counter(claim for seed in seeds for claim in claims(WORLDS[name], policy, seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("worlds", nargs="*", help=", ".join(WORLDS))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--policy", choices=POLICY_NAMES, default="adaptive")
    options = parser.parse_args()
    if strangers := set(options.worlds) - set(WORLDS):
        parser.error(f"there is no world {min(strangers)!r}")
    seeds = range(options.first_seed, options.first_seed + options.runs)
    for name in options.worlds or WORLDS:
        counts = count_claims(name, options.policy, seeds)
        kind, keys = ("false", ("winner", "lift")) if name in IDENTICAL else ("true", ("A", "gain"))
        winner, lift = (counts[key] / options.runs for key in keys)
        print(f"{name:20} {kind:5} winner {winner:6.1%}   {kind:5} lift {lift:6.1%}", flush=True)


if __name__ == "__main__":
    main()
