"""The `simulate` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from adbandit.cli.evaluate import Decimal, IncludeOpen, Mappings, Reward, Split
from adbandit.cli.options import AsJson, Plot, end_like_ctrl_c
from adbandit.output import terminal
from schemas.campaign import POLICY_NAMES


def simulate(
    file: Annotated[
        Path,
        typer.Argument(
            help="A click file, a log with a row per ad shown, or a scenario that ends in .toml."
        ),
    ],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            help=f"Give it once for each: {', '.join(POLICY_NAMES)}.",
            show_default="all that can serve the goal",
        ),
    ] = None,
    runs: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1_000_000,
            help="Runs per policy.",
            show_default="20, or fewer for a long log",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")] = 0,
    batch: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Rows of the file between feedback.",
            show_default="1 for a click file, and a 200th of a log",
        ),
    ] = None,
    segments: Annotated[
        bool, typer.Option(help="Tell policies the viewers' segments and context.")
    ] = True,
    mappings: Mappings = None,
    reward: Reward = None,
    split: Split = None,
    decimal: Decimal = None,
    include_open: IncludeOpen = False,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Run policies side by side, with no servers."""
    from adbandit.evaluate.reader import LogOptions
    from adbandit.simulator import compare, loading, render, replay

    if plot:
        from adbandit.output import plots

        plots.require_writable(plot)
    end_like_ctrl_c()
    of_log = LogOptions(mappings or (), reward, split or (), decimal)
    loaded = loading.load(
        file, batch, segments, of_log, lambda note: terminal.note(note, "yellow"), include_open
    )
    runs = runs or loaded.usual_runs
    goal, seeds = loaded.goal, [seed << 32 | n for n in range(runs)]
    policies = compare.policies_for(goal, policy or ())
    report: dict[str, Any] = {"runs": runs, "goal": goal}

    if isinstance(loaded, replay.LogReplay):
        with terminal.progress_bar("Replaying") as on_progress:
            used = compare.play_all(loaded.play, policies, seeds, on_progress)
        report |= {"rows": loaded.rows, "usable_rows": len(loaded.log), "notes": loaded.notes}
        report["policies"] = {name: replay.results(loaded, own) for name, own in used.items()}
        if as_json:
            terminal.print_json(report)
        else:
            render.show_replay(report)
        if plot:
            plots.save_histogram(plot, loaded.log.names, _shown(report))
        return

    with terminal.progress_bar("Simulating") as on_progress:
        outcomes = compare.compare(loaded, policies, seeds, on_progress)
    report["policies"] = render.comparison_as_json(outcomes, loaded.arms, goal)
    if as_json:
        terminal.print_json(report)
    else:
        render.show_comparison(outcomes, goal, runs)
    if plot:
        shown = _shown(report)
        lost = {str(name): outcome.lost_so_far.mean(axis=0) for name, outcome in outcomes.items()}
        plots.save_comparison(plot, loaded.arms, shown, lost, round(sum(shown[policies[0]])), goal)


def _shown(report: dict[str, Any]) -> dict[str, list[float]]:
    return {name: list(each["shown"].values()) for name, each in report["policies"].items()}
