"""What `simulate` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from adbandit.evaluate.wording import HEADINGS, as_interval, as_rate
from adbandit.output import terminal
from adbandit.simulator.compare import Outcome, standard_error
from schemas.campaign import Goal, PolicyName


def comparison_as_json(
    outcomes: Mapping[PolicyName, Outcome], arms: Sequence[str], goal: Goal
) -> dict[str, Any]:
    return {
        name: {
            "clicks": outcome.clicks.mean(),
            "clicks_error": standard_error(outcome.clicks),
            goal: outcome.won.mean(),
            f"{goal}_error": standard_error(outcome.won),
            f"lost_{goal}": outcome.lost.mean(),
            f"lost_{goal}_error": standard_error(outcome.lost),
            "clicks_by_run": outcome.clicks.astype(int).tolist(),
            "shown": dict(zip(arms, outcome.shown.mean(axis=0).tolist(), strict=True)),
        }
        for name, outcome in outcomes.items()
    }


def show_comparison(outcomes: Mapping[PolicyName, Outcome], goal: Goal, runs: int) -> None:
    table = terminal.table("Policy", goal.title(), f"Lost {goal}", "Lost in the worst run")
    for name, outcome in outcomes.items():
        means = [
            f"{values.mean():,.0f}" + (f" ± {standard_error(values):,.0f}" if runs > 1 else "")
            for values in (outcome.won, outcome.lost)
        ]
        table.add_row(name, *means, f"{outcome.lost.max():,.0f}")
    terminal.out.print(table)
    terminal.say("")
    terminal.say(f"Means of {runs} runs, ± one standard error.", "dim")


def show_replay(report: Mapping[str, Any]) -> None:
    goal, policies = report["goal"], report["policies"]
    used = sum(each["rows_used"] for each in policies.values()) / len(policies)
    terminal.say(
        f"{report['usable_rows']:,} of the log's {report['rows']:,} rows can be replayed. A run "
        f"uses about {used:,.0f} of them: those where the policy picks the ad that was shown.",
        "bold",
    )
    for note in report["notes"]:
        terminal.say(note, "yellow")
    terminal.say("")
    table = terminal.table("Policy", "Rows used", goal.title(), HEADINGS[goal], "95% interval")
    for name, each in policies.items():
        rate, interval = as_rate(each["value"], goal), as_interval(each["low"], each["high"], goal)
        table.add_row(name, f"{each['rows_used']:,.0f}", f"{each[goal]:,.1f}", rate, interval)
    terminal.out.print(table)
    terminal.say("")
    if report["runs"] > 1:
        terminal.say(f"Means of {report['runs']} runs.", "dim")
    ends = [(each["low"], each["high"]) for each in policies.values() if each["low"] is not None]
    if len(ends) > 1 and max(low for low, _ in ends) <= min(high for _, high in ends):
        terminal.say("The intervals overlap, so this log does not show which is best.", "dim")
