"""The command line. Commands import what is slow to load only when they run."""

from typing import Annotated

import typer

from adbandit.cli import campaign, evaluate, export, repair, run, serve, simulate, watch
from adbandit.output import terminal

app = typer.Typer(
    help="A streaming bandit: it picks ads from Kafka, and keeps exact counts in Redis.",
    no_args_is_help=True,
    add_completion=False,
    # A pretty traceback can print local variables, and with them a password.
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.say(f"adbandit {version('adbandit')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


for command in (
    run.demo,
    run.services,
    run.worker,
    serve.serve,
    run.produce,
    watch.stats,
    watch.dashboard,
    simulate.simulate,
    export.export,
    evaluate.evaluate,
    repair.check,
    repair.audit,
    repair.rebuild,
    repair.bind,
):
    app.command()(command)
app.add_typer(campaign.app, name="campaign")
app.add_typer(repair.dead_letters, name="dead-letters")
