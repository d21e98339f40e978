"""Options that several commands share."""

import inspect
import signal
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from adbandit.output.exiting import HANG_UP_SIGNALS, exiting_on_error
from schemas.campaign import PolicyName
from schemas.settings import load_settings

Command = Callable[..., None]

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Policy = Annotated[
    PolicyName | None, typer.Option(help="How ads are picked.", show_default="adaptive")
]
Plot = Annotated[Path | None, typer.Option(help="Save a chart to this .png, .svg or .pdf file.")]
Seed = Annotated[int | None, typer.Option(min=0, help="Seed the random draws.")]
CampaignName = Annotated[str, typer.Argument(metavar="NAME", help="The campaign.")]

_SETTING_FLAGS = {
    "kafka_bootstrap_servers": "Kafka's host:port.",
    "redis_url": "Redis's URL.",
    "namespace": "The prefix of topics, keys and the consumer group.",
}


def with_settings(command: Command) -> Command:
    """Turn the command's first parameter, a Settings, into the flags that override settings."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in _SETTING_FLAGS}
        command(load_settings(**flags), **arguments)

    own = list(inspect.signature(command).parameters.values())[1:]
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                str | None,
                typer.Option(
                    help=f"{text} Beats ADBANDIT_{name.upper()}.", rich_help_panel="Settings"
                ),
            ],
        )
        for name, text in _SETTING_FLAGS.items()
    ]
    run.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *flags]}
    return run


def failing_with(status: int) -> Callable[[Command], Command]:
    """For a command whose exit status of 1 is an answer, so that an error needs another."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            with exiting_on_error(status):
                command(**arguments)

        return run

    return decorate


def end_like_ctrl_c() -> None:
    """Make SIGTERM and a closed terminal unwind the stack too, so that clean-up runs."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    # Under nohup, a closed terminal is not to end anything.
    for number in HANG_UP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
