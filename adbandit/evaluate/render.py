"""A report of `evaluate`, for a terminal."""

from collections import defaultdict

from rich.table import Table

from adbandit.evaluate.report import Report
from adbandit.evaluate.wording import HEADINGS, as_interval, as_rate
from adbandit.output import terminal
from schemas.campaign import Goal

_MOST_ADS, _MOST_AUDIENCES, _MOST_REASONS = 40, 12, 3


def show(report: Report) -> None:
    goal = report["goal"]
    terminal.say(report["summary"], "bold")
    for note in report["notes"]:
        terminal.say(note, "yellow")
    _heading(f"On all {report['rows']:,} rows" if report["rows"] > 1 else "On the only row")
    _policies({"As logged": report["logged"], "An even split": report["even_split"]}, goal)
    slots = ", in the first slot" if report["first_slots_only"] else ""
    _heading(f"Each ad alone{slots}, on the rows where it was eligible")
    _ads(report["arms"], goal)
    _audiences(report["best_per_audience"], goal, slots)


def _heading(text: str) -> None:
    terminal.say("")
    terminal.say(text, "bold")


def _table(first: str, goal: Goal, *more: str) -> Table:
    return terminal.table(first, HEADINGS[goal], "95% interval", "Effective rows", *more)


def _cells(found: Report, goal: Goal) -> list[str]:
    mark = "*" if found["from_holdout"] else ""
    return [
        as_rate(found["value"], goal) or "unknown",
        as_interval(found["low"], found["high"], goal),
        f"{mark}{found['effective_rows']:,.0f}",
    ]


def _policies(estimates: dict[str, Report], goal: Goal) -> None:
    table = _table("Policy", goal)
    for name, found in estimates.items():
        table.add_row(terminal.text(name), *_cells(found, goal))
    terminal.out.print(table)
    _footnotes(list(estimates.items()))


def _ads(arms: list[Report], goal: Goal) -> None:
    # By the low end, since the highest of many noisy values is mostly luck.
    ranked = sorted(arms, key=lambda arm: (arm["low"] is None, -(arm["low"] or 0), -arm["shown"]))
    is_restricted = any(arm["eligible_share"] < 1 for arm in arms)
    table = _table("Ad", goal, *["Eligible", "As logged there"] * is_restricted)
    for arm in ranked[:_MOST_ADS]:
        where = [f"{arm['eligible_share']:.1%}", as_rate(arm["logged"], goal)] * is_restricted
        table.add_row(terminal.text(arm["arm"]), *_cells(arm, goal), *where)
    terminal.out.print(table)
    _say_rest(len(arms) - _MOST_ADS, "ads")
    if is_restricted:
        terminal.say("Ads that were eligible on different rows cannot be compared here.", "dim")
    _footnotes([(arm["arm"], arm) for arm in ranked[:_MOST_ADS]])


def _audiences(best: Report, goal: Goal, slots: str) -> None:
    if not best["learned_on"]:
        _heading(f"The best ad per audience is unknown. {best['reason']}")
        return
    _heading(
        f"The best ad per audience{slots}, learned on the earlier {best['learned_on']:,} rows and "
        f"judged on the later {best['logged']['rows']:,}"
    )
    for_all = best["best_for_all"]
    estimates = {"As logged": best["logged"], f"{for_all['arm']} for everyone": for_all}
    if not best["by"]:
        _policies(estimates, goal)
        terminal.say("The earlier rows show no audience that prefers another ad.", "dim")
        return
    _policies(estimates | {f"By {' and '.join(best['by'])}": best}, goal)
    terminal.say("")
    table = terminal.table("Audience", "Ad", "Rows", left=2)
    for choice in best["choices"][:_MOST_AUDIENCES]:
        who = ", ".join(
            f"{name} {label or 'unknown'}" for name, label in choice["audience"].items()
        )
        table.add_row(terminal.text(who), terminal.text(choice["arm"]), f"{choice['rows']:,}")
    terminal.out.print(table)
    _say_rest(len(best["choices"]) - _MOST_AUDIENCES, "audiences")


def _footnotes(estimates: list[tuple[str, Report]]) -> None:
    if any(found["from_holdout"] for _, found in estimates):
        terminal.say("* From the holdout alone, which tells more than all the rows do.", "dim")
    by_reason = defaultdict(list)
    for name, found in estimates:
        if found["reason"]:
            by_reason[found["reason"]].append(name)
    for reason, names in list(by_reason.items())[:_MOST_REASONS]:
        who = names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
        terminal.say(f"{who}: {reason}", "yellow")
    _say_rest(len(by_reason) - _MOST_REASONS, "reasons")


def _say_rest(count: int, what: str) -> None:
    if count > 0:
        terminal.say(f"--json gives {count:,} more {what}.", "dim")
