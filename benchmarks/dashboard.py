"""What the dashboard's answers cost. Run `python -m benchmarks.dashboard`.

The times are the processor time of the dashboard's own thread, so a busy machine hardly moves them.
"""

import json
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from adbandit.dashboard.campaign_view import campaign_view
from adbandit.dashboard.choices import Choices
from adbandit.dashboard.data import Data
from adbandit.dashboard.overview import overview
from adbandit.output import terminal
from adbandit.services.local import LocalRedis, running
from adbandit.services.process import free_port
from schemas.campaign import Campaign
from schemas.settings import Settings
from tests.support.aged import aged_tally, attributes_of, write_history
from worker.store.connection import Connection
from worker.store.definitions import Definitions

# Campaigns, ads in each, and attributes of twelve values.
CASES = [(1, 10, 2), (200, 10, 2), (1, 2000, 0), (1, 2000, 2)]


def fill(redis, campaigns, ads, attributes):
    """Each campaign is a month old."""
    arms, names = [f"Ad {n}" for n in range(ads)], [f"campaign {n}" for n in range(campaigns)]
    terms = {"arms": arms, "holdout": 0.1, "context": attributes_of(attributes)}
    for name in names:
        campaign = Campaign(name=name, generation=1, starts={}, **terms)
        Definitions(redis).save(campaign, None, from_nothing=True)
    write_history(redis, names, aged_tally(arms, int(time.time()), 0, attributes=attributes))


def cost(view, data):
    began = time.thread_time()
    answer = json.dumps(view(data, Choices(campaign="campaign 0")))
    return 1000 * (time.thread_time() - began), len(answer) / 1000


def measure(redis, settings, view):
    """Milliseconds for the first answer and for the next, and kilobytes."""
    runs = []
    for _ in range(3):
        with closing(Data(redis, settings)) as data:
            (first, size), (again, _) = cost(view, data), cost(view, data)
        runs.append((first, again, size))
    return [f"{statistics.median(each):,.0f}" for each in zip(*runs, strict=True)]


def main():
    columns = "Answer", "Campaigns", "Ads", "Attributes", "Fresh, ms", "Again, ms", "kB"
    table = terminal.table(*columns)
    with tempfile.TemporaryDirectory() as folder:
        server = LocalRedis(Path(folder), free_port(), ["--appendonly", "no"])
        # Kafka is asked in another thread, which no answer waits for, so none is started.
        servers = {"redis_url": server.url, "kafka_bootstrap_servers": f"127.0.0.1:{free_port()}"}
        with running([server], keep_data=False):
            for number, case in enumerate(CASES):
                settings = Settings(namespace=f"case-{number}", **servers)
                with closing(Connection(settings)) as redis:
                    fill(redis, *case)
                    for view in (overview, campaign_view):
                        figures = measure(redis, settings, view)
                        table.add_row(view.__name__, *(f"{n:,}" for n in case), *figures)
    terminal.out.print(table)


if __name__ == "__main__":
    main()
