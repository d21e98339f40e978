"""The commands that run the loop: demo, services, worker and produce."""

import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from adbandit import playback, terminal
from adbandit.cli.options import AsJson, Plot, Policy, Seed, end_like_ctrl_c, with_settings
from adbandit.connect import connect
from adbandit.demo import demo_world
from adbandit.names import campaign_name
from adbandit.services.jars import write_console_tools
from adbandit.services.local import LocalKafka, LocalRedis, running
from producer.click_file import ClickFile
from producer.replay import DEFAULT_IN_FLIGHT, Pacing
from producer.sample import write_sample
from schemas.errors import UserError
from schemas.settings import Settings
from schemas.values import parse_duration
from worker.control.campaigns import Campaigns
from worker.kafka.topics import find_layout

Csv = Annotated[
    Path | None,
    typer.Argument(
        help="One column per ad, one row per viewer.", show_default="a generated sample"
    ),
]
InFlight = Annotated[
    int,
    typer.Option(
        min=1,
        help="Impressions not yet answered. With 1, a click is counted before the next row.",
    ),
]
Rows = Annotated[int | None, typer.Option(min=1, help="Play only the first rows.")]
Rate = Annotated[float | None, typer.Option(min=0.001, help="Impressions per second, at most.")]
ClickDelay = Annotated[str, typer.Option(help="The mean time from show to click, such as 2s.")]


@with_settings
def demo(
    settings: Settings,
    csv: Csv = None,
    policy: Policy = None,
    in_flight: InFlight = DEFAULT_IN_FLIGHT,
    rows: Rows = None,
    rate: Rate = None,
    click_delay: ClickDelay = "0s",
    seed: Seed = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Run the whole loop in a throwaway namespace, on local servers unless others are set."""
    end_like_ctrl_c()
    pacing = Pacing(in_flight, rate, _seconds(click_delay), seed)
    if plot:
        from adbandit import plots

        plots.require_writable(plot)
    with tempfile.TemporaryDirectory(prefix="adbandit-") as scratch:
        clicks = _open_clicks(csv, Path(scratch), rows)
        with demo_world(settings, Path(scratch), seed) as (redis, admin, child):
            campaign = playback.campaign_for(redis, admin, "demo", clicks, policy)
            score = playback.play(
                redis, admin, campaign, clicks, pacing, lambda: child.require_running("The worker")
            )
    playback.print_result(score, campaign, as_json)
    if plot:
        plots.save_histogram(
            plot, score.arms, {campaign.policy: [score.shown[a] for a in score.arms]}
        )


def services(
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Keep the data here.", show_default="not kept")
    ] = None,
    kafka_port: Annotated[int, typer.Option(min=1, max=65535)] = 9092,
    redis_port: Annotated[int, typer.Option(min=1, max=65535)] = 6379,
) -> None:
    """Run Apache Kafka and Redis on loopback, without Docker, until Ctrl-C."""
    end_like_ctrl_c()
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="adbandit-") as scratch:
        home = (folder or Path(scratch)).resolve()
        kafka, redis = (
            LocalKafka(home / "kafka", kafka_port),
            LocalRedis(home / "redis", redis_port),
        )
        with running([redis, kafka], keep_data=bool(folder)):
            terminal.say(f"export ADBANDIT_KAFKA_BOOTSTRAP_SERVERS={kafka.address}")
            terminal.say(f"export ADBANDIT_REDIS_URL={redis.url}")
            terminal.note(f"Kafka's console tools are in {write_console_tools(home / 'bin')}")
            terminal.note("Kafka and Redis are ready. Ctrl-C stops them.")
            while True:
                time.sleep(1)
                kafka.require_running()
                redis.require_running()


@with_settings
def worker(
    settings: Settings,
    http_port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65535,
            help="Serve /metrics, /healthz and /readyz on this port or the next free one.",
        ),
    ] = None,
    seed: Seed = None,
) -> None:
    """Answer impressions and count feedback, until SIGTERM or Ctrl-C."""
    from worker.pipeline.garbage import collect_by_the_clock
    from worker.pipeline.loop import Worker
    from worker.telemetry.logs import set_up_logs

    set_up_logs(settings)
    instance = Worker(
        settings.model_copy(update={"http_port": http_port or settings.http_port}), seed
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: instance.stop.set())
    collect_by_the_clock()
    instance.run()


@with_settings
def produce(
    settings: Settings,
    csv: Csv = None,
    campaign: Annotated[
        str | None, typer.Option(help="Created if it is missing.", show_default="the file's name")
    ] = None,
    policy: Policy = None,
    rate: Rate = None,
    in_flight: InFlight = DEFAULT_IN_FLIGHT,
    rows: Rows = None,
    click_delay: ClickDelay = "0s",
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Stream a click file as impressions, and send its clicks back."""
    end_like_ctrl_c()
    pacing = Pacing(in_flight, rate, _seconds(click_delay), seed)
    silence = (
        f"No worker answers on {settings.topics.decisions}. "
        "Start `adbandit worker` with the same settings; still waiting…"
    )
    with (
        tempfile.TemporaryDirectory(prefix="adbandit-") as scratch,
        connect(settings) as (redis, admin),
    ):
        clicks = _open_clicks(csv, Path(scratch), rows)
        find_layout(admin, create=True)
        name = campaign_name(Campaigns(redis, admin), campaign or clicks.path.stem)
        target = playback.campaign_for(redis, admin, name, clicks, policy)
        terminal.note(f"Playing {clicks.rows:,} rows into the campaign {target.name}")
        score = playback.play(
            redis, admin, target, clicks, pacing, lambda: terminal.note(silence, "yellow")
        )
    playback.print_result(score, target, as_json)


def _open_clicks(csv: Path | None, scratch: Path, rows: int | None) -> ClickFile:
    clicks = ClickFile(csv or write_sample(scratch / "sample.csv"), rows)
    for note in clicks.notes:
        terminal.note(note, "yellow")
    return clicks


def _seconds(click_delay: str) -> float:
    try:
        return parse_duration(click_delay) / 1000
    except ValueError as error:
        raise UserError(f"--click-delay {error}") from None
