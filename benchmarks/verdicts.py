"""How often `stats` names a winner or a lift, when someone looks after every tick.

    python -m benchmarks.verdicts [WORLD…] [--runs 100] [--policy adaptive]

docs/verdicts-method.md gives the results.
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from adbandit.report.campaign import campaign_report
from adbandit.report.counts import RATE_KEYS
from adbandit.simulator.orders import Orders
from adbandit.simulator.play import ORDERS, TRAFFIC, generator, play_scenario
from adbandit.simulator.scenario import Scenario
from adbandit.simulator.traffic import traffic
from schemas.campaign import POLICY_NAMES
from worker.core.claims import NO_CLAIMS
from worker.core.state import State
from worker.core.table import Table
from worker.verdict.gains import Gains
from worker.verdict.verdict import Verdict


def world(*ads, **keys):
    """100,000 shows in 50 minutes, with a 10% holdout. An ad is a rate, or its keys."""
    arms = [
        {"name": chr(ord("A") + number), "rate": 0.03} | (ad if type(ad) is dict else {"rate": ad})
        for number, ad in enumerate(ads)
    ]
    traffic = {"ticks": 50, "tick_seconds": 60, "impressions_per_tick": 2000, "holdout": 0.1}
    return Scenario.model_validate(traffic | {"arms": arms} | keys)


def week(*ads, amplitude=0.3, **keys):
    """210,000 shows by the hour, under a daily tide and with no holdout."""
    traffic = {"ticks": 168, "tick_seconds": 3600, "impressions_per_tick": 1250, "holdout": 0}
    tide, delay = (
        {"amplitude": amplitude, "period_ticks": 24},
        {"kind": "exponential", "mean_seconds": 60},
    )
    return world(*ads, **traffic | keys, tide=tide, delay=delay)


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
SHOP = {"rate": 0.3, "median_value": 20, "sigma": 1, "large_share": 0.005, "large_factor": 30}
REVENUE = {"goal": "revenue", "conversions": SHOP | {"delay": QUICK["delay"]}}
FEW_AND_DEAR = {"rate": 0.006, "conversions": {"median_value": 100}}
DEVICES = [
    {"name": "phone", "share": 55, "factors": {"A": 2.7, "B": 1.8}},
    {"name": "desktop", "share": 35, "factors": {"A": 1.7, "B": 2.3}},
    {"name": "tablet", "share": 10, "factors": {"A": 2.2, "B": 2}},
]
PROVE = {"prove": True, "holdout": 0}
SLOTS = [1, 0.4, 0.15]
RETURNING = {"count": 2000, "effect": 0.8}
HEAVY = {"count": 20_000, "zipf": 1, "effect": 0.8}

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
    "dusk": week(0.02, 0.02, amplitude=-0.4),
    "context": world(0.03, 0.03, context=KEEN_DEVICES),
    "revenue": world(0.03, 0.03, **REVENUE),
    "revenue-few-and-dear": world(0.03, FEW_AND_DEAR, **REVENUE),
    "revenue-slow": world(0.03, {"conversions": SLOW}, tick_seconds=120, **REVENUE),
    "slots": world(*[0.03] * 5, slots=SLOTS),
    "returning-users": world(0.03, 0.03, users=RETURNING),
    "heavy-users": world(0.03, 0.03, users=HEAVY),
    "context-no-holdout": world(0.03, 0.03, context=KEEN_DEVICES, holdout=0),
    "prove": world(0.03, 0.03, **PROVE),
    "noisy-prove": world(NOISY, NOISY, **PROVE),
}
"""Any winner is false here, and so is any lift."""
A_IS_BEST = {
    "better": world(0.03, 0.02),
    "better-no-holdout": world(0.03, 0.02, holdout=0),
    "better-prove": world(0.03, 0.02, **PROVE),
    "better-with-context": world(0.03, 0.02, context=KEEN_DEVICES),
    "better-revenue": world({"rate": 0.02, "conversions": {"median_value": 60}}, 0.03, **REVENUE),
    "better-slots": world(0.03, *[0.02] * 4, slots=SLOTS),
    "better-returning-users": world(0.03, 0.02, users=RETURNING),
    "better-heavy-users": world(0.03, 0.02, users=HEAVY),
}
WEEKS = {
    "close": week(0.023, 0.02),
    "five-apart": week(0.04, 0.034, 0.032, 0.03, 0.028),
    "devices": week(0.01, 0.01, segments=DEVICES),
}
"""A is best here too. Under `--policy uniform` each is an A/B test."""
PROVING = {f"{name}-prove": each.model_copy(update=PROVE) for name, each in WEEKS.items()}
WORLDS = IDENTICAL | A_IS_BEST | WEEKS | PROVING
BOUNDED = ("slow", "noisy", "keen-placement", "better")
"""The worlds in which `adaptive` must keep to `is_within_bounds`, here and in the tests."""


def is_within_bounds(name, counts, runs):
    """A false claim in at most one run of twelve, and a true one in at least four of five."""
    if name in IDENTICAL:
        return 12 * max(counts["winner"], counts["lift"]) <= runs
    return 5 * min(counts["A"], counts["gain"]) >= 4 * runs and not counts["B"]


def judged(campaign, tally):
    """The verdict's claims, and its lift."""
    running = campaign.at(tally.read_to)
    gains = Gains.of(running, Verdict.of(running, tally))
    return gains.claims, gains.lift


def names_of(campaign, claims, lift):
    if claims.winner is not None:
        yield from ("winner", campaign.arms[claims.winner])
    if claims.winner_withdrawn:
        yield "withdrawn"
    if lift and not lift.low <= 0 <= lift.high:
        yield from ("lift", "gain" if lift.low > 0 else "loss")


def true_rates(scenario, seed):
    """Per ad, the goal's rate if that ad alone got the whole run's traffic."""
    ticks = traffic(scenario, generator(seed, TRAFFIC))
    rates = np.mean([tick.rates.mean(axis=0) for tick in ticks], axis=0)
    per_click = Orders(scenario, generator(seed, ORDERS)).per_click
    return rates * per_click * (1000 if scenario.goal == "revenue" else 1)


def intervals_that_hold(campaign, tally, truths):
    report = campaign_report(campaign, State(tally, tally.read_to, tally.read_to))
    for arm, truth in zip(report["arms"], truths, strict=True):
        for kind, key in (("raw", RATE_KEYS[campaign.goal]), ("like for like", "like_for_like")):
            if arm[key] is not None and arm[f"{key}_low"] <= truth <= arm[f"{key}_high"]:
                yield kind


def as_counted(tally):
    return tally


def uncorrected(tally):
    """With no cohorts, a report takes each show for that of another user."""
    return replace(tally, cohorts=Table.of())


def count_claims(name, policy, seeds, views=(as_counted,)):
    """For each view of the tally: the runs with each claim at any look, and the last intervals."""
    scenario, counts = WORLDS[name], [Counter() for _ in views]
    for seed in seeds:
        claimed, kept = [set() for _ in views], [NO_CLAIMS for _ in views]

        has_winner = []

        def look(campaign, tally, claimed=claimed, kept=kept, has_winner=has_winner):
            for n, view in enumerate(views):
                # Under `prove` the policy has claims of its own, which the report goes on from.
                before = tally.claims if campaign.prove else kept[n]
                kept[n], lift = judged(campaign, replace(view(tally), claims=before))
                claimed[n].update(names_of(campaign, kept[n], lift))
            has_winner.append(kept[0].winner is not None)

        run, truths = play_scenario(scenario, policy, seed, watch=look), true_rates(scenario, seed)
        for view, each, count in zip(views, claimed, counts, strict=True):
            count.update([*each, *intervals_that_hold(run.campaign, view(run.tally), truths)])
        # An A/B test shows only its winner from then on, so that is when its losses end.
        is_over = policy == "uniform" and any(has_winner)
        counts[0]["lost"] += run.lost[has_winner.index(True) if is_over else -1]
    return counts


def print_row(label, name, counts, runs):
    kind, keys = ("false", ("winner", "lift")) if name in IDENTICAL else ("true", ("A", "gain"))
    winner, lift = (counts[key] / runs for key in keys)
    raw, like = (counts[key] / runs / len(WORLDS[name].ads) for key in ("raw", "like for like"))
    print(
        f"{label:24} {kind:5} winner {winner:6.1%}   {kind:5} lift {lift:6.1%}   "
        f"intervals hold: raw {raw:4.0%}, like for like {like:4.0%}   "
        f"withdrawn {counts['withdrawn'] / runs:4.0%}"
        + f"   lost {counts['lost'] / runs:.0f}"
        * (name in WEEKS | PROVING),
        flush=True,
    )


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
    missed = []
    for name in options.worlds or WORLDS:
        views = (as_counted, uncorrected) if WORLDS[name].users else (as_counted,)
        found = count_claims(name, options.policy, seeds, views)
        for label, counts in zip((name, "  uncorrected"), found, strict=False):
            print_row(label, name, counts, options.runs)
        is_bounded = name in BOUNDED and options.policy == "adaptive"
        if is_bounded and not is_within_bounds(name, found[0], options.runs):
            missed.append(name)
    if missed:
        sys.exit(f"Too many false claims, or too few true ones, in: {', '.join(missed)}")


if __name__ == "__main__":
    main()
