"""The `evaluate` command."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from adbandit.cli.options import end_like_ctrl_c
from adbandit.output import terminal
from schemas.campaign import Goal

Mappings = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="OURS=THEIRS",
        help="What a log calls one of our columns, as in arm=item_id. Give it once for each. OURS "
        "is arm, reward, cost, probability, time, date, slot, eligible_arms, context, category, "
        "segment, holdout, impression_id or window_open.",
    ),
]
Reward = Annotated[
    Goal | None,
    typer.Option("--reward", "--goal", help="What a log's ads earn.", show_default="clicks"),
]
Split = Annotated[
    list[str] | None,
    typer.Option(
        metavar="AD=SHARE",
        help="The fixed split of a log with no probabilities, as in old=57,new=43, or even.",
    ),
]
Decimal = Annotated[
    Literal[".", ","] | None,
    typer.Option(help="The decimal mark of a log's amounts, where 2.500 could be read either way."),
]
IncludeOpen = Annotated[
    bool, typer.Option("--include-open", help="Also count rows whose feedback may still arrive.")
]


def evaluate(
    file: Annotated[
        Path, typer.Argument(help="A log with a row per ad shown: CSV, JSON lines or Parquet.")
    ],
    mappings: Mappings = None,
    reward: Reward = None,
    split: Split = None,
    decimal: Decimal = None,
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

    end_like_ctrl_c()
    log = read_log(
        file, mappings or (), reward, terminal.note, split or (), decimal, needs_probabilities=True
    )
    found = report.evaluate(log, include_open)
    if as_json or (as_json is None and not sys.stdout.isatty()):
        terminal.print_json(found)
    else:
        render.show(found)
