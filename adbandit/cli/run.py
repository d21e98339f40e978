"""The commands that run the loop: demo, services, worker and produce."""

import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from adbandit.campaigns.names import campaign_name
from adbandit.cli.connect import connect
from adbandit.cli.options import AsJson, Plot, Policy, Seed, end_like_ctrl_c, with_settings
from adbandit.demo import playback
from adbandit.demo.programmes import file_programme, shop_programme
from adbandit.demo.world import demo_world
from adbandit.output import terminal
from adbandit.services.jars import write_console_tools
from adbandit.services.local import LocalKafka, LocalRedis, running
from producer import shop
from producer.click_file import ClickFile
from producer.replay import DEFAULT_IN_FLIGHT, Pacing
from producer.sample import write_sample
from schemas.errors import UserError
from schemas.settings import Settings
from schemas.times import parse_duration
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
    dashboard: Annotated[
        bool,
        typer.Option(
            "--dashboard",
            help="Serve the dashboard until Ctrl-C. With no file, a made-up shop keeps playing.",
        ),
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's.")] = 8080,
) -> None:
    """Run the whole loop in a throwaway namespace, on local servers unless others are set."""
    end_like_ctrl_c()
    plays_shop = dashboard and not csv
    pacing = Pacing(in_flight, rate, _seconds(click_delay), seed)
    pacing = _for_the_shop(pacing, rows) if plays_shop else pacing
    if plot and plays_shop:
        raise UserError("--plot needs a click file when it goes with --dashboard")
    if plot:
        from adbandit.output import plots

        plots.require_writable(plot)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="adbandit-")))
        clicks = None if plays_shop else _open_clicks(csv, scratch, rows)
        if dashboard:
            from adbandit.dashboard.server import open_dashboard
            from adbandit.gateway.web import listen, url_of

            stack.enter_context(suppress(KeyboardInterrupt))
            listener = stack.enter_context(listen("127.0.0.1", port))
        redis, admin, child = stack.enter_context(demo_world(settings, scratch, seed))
        programme = (
            file_programme(redis, admin, "demo", clicks, policy)
            if clicks
            else shop_programme(redis, admin, rows, policy, seed)
        )
        if dashboard:
            serving = stack.enter_context(open_dashboard(redis, admin.settings, listener))
            terminal.note(f"The dashboard is at {url_of(listener)}", "bold")
        if programme.score.rows is None:
            terminal.note("The shop plays until Ctrl-C.")
        playback.play(redis, admin, programme, pacing, lambda: child.require_running("The worker"))
        playback.print_result(programme, as_json)
        if plot:
            score, [campaign] = programme.score, programme.campaigns
            shown = [score.shown[arm] for arm in score.arms]
            plots.save_histogram(plot, score.arms, {campaign.policy: shown})
        # A play that has no end was stopped by Ctrl-C, which is meant for the dashboard too.
        if dashboard and programme.score.rows is not None:
            terminal.note(f"The dashboard stays at {url_of(listener)} until Ctrl-C.", "bold")
            serving.result()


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
    from worker.pipeline.loop import Worker
    from worker.telemetry.logs import set_up_logs

    set_up_logs(settings)
    instance = Worker(
        settings.model_copy(update={"http_port": http_port or settings.http_port}), seed
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: instance.stop.set())
    # After each wait for a server, a batch would otherwise wait up to 5 ms more for the
    # housekeeping to give up the interpreter.
    sys.setswitchinterval(0.001)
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
    sample: Annotated[
        Literal["clicks", "shop", "endless-shop"],
        typer.Option(
            help="What to play if no file is given. The shop has three campaigns, "
            "and the endless one plays until Ctrl-C."
        ),
    ] = "clicks",
    as_json: AsJson = False,
) -> None:
    """Stream a click file as impressions, and send its clicks back."""
    end_like_ctrl_c()
    plays_shop = sample != "clicks" and not csv
    if plays_shop and sample == "shop":
        rows = rows or shop.VISITS
    if plays_shop and campaign:
        raise UserError("the shop has campaigns of its own, so leave out --campaign")
    pacing = Pacing(in_flight, rate, _seconds(click_delay), seed)
    pacing = _for_the_shop(pacing, rows) if plays_shop else pacing
    silence = (
        f"No worker answers on {settings.topics.decisions}. "
        "Start `adbandit worker` with the same settings; still waiting…"
    )
    with (
        tempfile.TemporaryDirectory(prefix="adbandit-") as scratch,
        connect(settings) as (redis, admin),
    ):
        clicks = None if plays_shop else _open_clicks(csv, Path(scratch), rows)
        find_layout(admin, create=True)
        if clicks:
            name = campaign_name(Campaigns(redis, admin), campaign or clicks.path.stem)
            programme = file_programme(redis, admin, name, clicks, policy)
            terminal.note(f"Playing {clicks.rows:,} rows into the campaign {name}")
        else:
            programme = shop_programme(redis, admin, rows, policy, seed)
            names = ", ".join(each.name for each in programme.campaigns)
            visits = f"{rows:,} visits" if rows else "until Ctrl-C"
            terminal.note(f"Playing {visits} into the campaigns {names}")
        playback.play(redis, admin, programme, pacing, lambda: terminal.note(silence, "yellow"))
    playback.print_result(programme, as_json)


def _for_the_shop(pacing: Pacing, rows: int | None) -> Pacing:
    """Unless it is given a rate, it starts briskly, and calms down if it has no end."""
    if pacing.rate:
        return pacing
    calm = None if rows else (shop.VISITS, shop.CALM_VISITS_PER_SECOND)
    return replace(pacing, rate=shop.VISITS_PER_SECOND, later_rate=calm)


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
