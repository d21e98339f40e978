"""The command that answers over HTTP."""

from typing import Annotated

import typer

from adbandit.cli.options import with_settings
from schemas.settings import Settings


@with_settings
def serve(
    settings: Settings,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs ADBANDIT_GATEWAY_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
) -> None:
    """Take POST /decide and POST /feedback, and pass them to the workers through Kafka."""
    from adbandit.gateway import server
    from worker.pipeline.garbage import collect_by_the_clock
    from worker.telemetry.logs import set_up_logs

    set_up_logs(settings)
    collect_by_the_clock()
    server.serve(settings, host, port)
