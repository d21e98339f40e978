"""The `evaluate` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from adbandit import terminal
from schemas.campaign import Goal

Mappings = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="OURS=THEIRS",
        help="What a log calls one of our columns, as in arm=item_id. Give it once for each. OURS "
        "is arm, reward, probability, time, slot, eligible_arms, context, segment, holdout, "
        "impression_id or window_open.",
    ),
]
Reward = Annotated[
    Goal | None,
    typer.Option("--reward", "--goal", help="What a log's ads earn.", show_default="clicks"),
]
IncludeOpen = Annotated[
    bool, typer.Option("--include-open", help="Also count rows whose feedback may still arrive.")
]


def evaluate(
    file: Annotated[
        Path, typer.Argument(help="An export, or any .csv or .parquet log with a row per ad shown.")
    ],
    mappings: Mappings = None,
    reward: Reward = None,
    include_open: IncludeOpen = False,
    as_json: Annotated[
        bool | None,
        typer.Option(
            "--json/--table", help="What to print.", show_default="a table in a terminal, else JSON"
        ),
    ] = None,
) -> None:
    """Estimate from a log what an even split, or other ads, would have earned."""
    from adbandit.evaluate import render, report
    from adbandit.evaluate.reader import read_log

    log = read_log(file, mappings or (), reward, terminal.note, needs_probabilities=True)
    found = report.evaluate(log, include_open)
    if as_json or (as_json is None and not sys.stdout.isatty()):
        terminal.print_json(found)
    else:
        render.show(found)
