"""The `simulate` command."""

from pathlib import Path
from typing import Annotated

import typer

from adbandit import terminal
from adbandit.cli.options import AsJson, Plot, end_like_ctrl_c
from schemas.campaign import POLICY_NAMES
from schemas.errors import UserError


def simulate(
    file: Annotated[Path, typer.Argument(help="A click file, or a scenario that ends in .toml.")],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            help=f"Give it once for each: {', '.join(POLICY_NAMES)}.",
            show_default="all that can serve the goal",
        ),
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Runs per policy.")] = 20,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")] = 0,
    batch: Annotated[
        int | None,
        typer.Option(min=1, help="Rows of a click file between feedback.", show_default="1"),
    ] = None,
    segments: Annotated[
        bool, typer.Option(help="Tell policies the scenario's segments and context.")
    ] = True,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Run policies side by side, with no servers."""
    from adbandit.simulator.compare import compare, load_player, standard_error

    if unknown := set(policy or ()) - set(POLICY_NAMES):
        raise UserError(
            f"there is no policy {min(unknown)!r}: choose from {', '.join(POLICY_NAMES)}"
        )
    if plot:
        from adbandit import plots

        plots.require_writable(plot)
    end_like_ctrl_c()
    arms, player = load_player(file, batch, segments, lambda note: terminal.note(note, "yellow"))
    wanted = [name for name in POLICY_NAMES if not policy or name in policy]
    if policy and (why := next(filter(None, map(player.why_not, wanted)), None)):
        raise UserError(why)
    policies, goal = [name for name in wanted if not player.why_not(name)], player.goal
    with terminal.progress_bar("Simulating") as on_progress:
        outcomes = compare(player, policies, [seed << 32 | n for n in range(runs)], on_progress)

    shown = {str(name): outcome.shown.mean(axis=0).tolist() for name, outcome in outcomes.items()}
    if as_json:
        results = {
            name: {
                "clicks": outcome.clicks.mean(),
                "clicks_error": standard_error(outcome.clicks),
                goal: outcome.won.mean(),
                f"{goal}_error": standard_error(outcome.won),
                f"lost_{goal}": outcome.lost.mean(),
                f"lost_{goal}_error": standard_error(outcome.lost),
                "clicks_by_run": outcome.clicks.astype(int).tolist(),
                "shown": dict(zip(arms, shown[name], strict=True)),
            }
            for name, outcome in outcomes.items()
        }
        terminal.print_json({"runs": runs, "goal": goal, "policies": results})
    else:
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
    if plot:
        lost = {str(name): outcome.lost_so_far.mean(axis=0) for name, outcome in outcomes.items()}
        plots.save_comparison(plot, arms, shown, lost, round(sum(shown[policies[0]])), goal)
