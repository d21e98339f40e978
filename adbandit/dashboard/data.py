"""What the page asks for."""

import threading
import time
from typing import Any

import numpy as np

from adbandit.report.campaign import campaign_report
from adbandit.report.pipeline import consumer_lag, live_workers
from schemas.settings import Settings
from worker.control.campaigns import no_such_campaign
from worker.core.periods import period_lengths
from worker.core.table import Ints
from worker.core.tally import Tally
from worker.kafka.admin import Admin
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.states import read_states, read_totals

_LAG_SECONDS = 2
_CHARTED_ARMS = 10


class Data:
    def __init__(self, redis: Connection, settings: Settings) -> None:
        self._redis = redis
        self._lag: dict[str, object] = {"lag": None, "kafka_error": None}
        # A Kafka that is down takes seconds to say so, and the page must not wait for that.
        threading.Thread(target=self._watch_lag, args=[Admin(settings)], daemon=True).start()

    def _watch_lag(self, admin: Admin) -> None:
        while True:
            self._lag = consumer_lag(admin)
            time.sleep(_LAG_SECONDS)

    def overview(self) -> dict[str, Any]:
        campaigns = list(Definitions(self._redis).all().values())
        totals = read_totals(self._redis, campaigns)
        return self._lag | {
            "workers": live_workers(self._redis),
            "campaigns": [
                {"campaign": c.name, "policy": c.policy} | total
                for c, total in zip(campaigns, totals, strict=True)
            ],
        }

    def campaign(self, name: str) -> dict[str, Any]:
        if not (campaign := Definitions(self._redis).get(name)):
            raise no_such_campaign(name)
        [state] = read_states(self._redis, [campaign])
        report = campaign_report(campaign, state)
        listed = [campaign.arm_index[row["arm"]] for row in report["arms"]]
        return report | {"traffic": _traffic(state.as_last_written(), np.array(listed, np.int64))}


def _traffic(tally: Tally, listed: Ints) -> dict[str, Any]:
    """Shows per period for the busiest listed arms, by row, with the others in a last column."""
    rows, (lifetime, _) = tally.timeline, tally.shown_and_clicks()
    charted = np.sort(np.argsort(-lifetime[listed], kind="stable")[:_CHARTED_ARMS])
    column = np.full(len(tally.arms), len(charted))
    column[listed[charted]] = np.arange(len(charted))
    starts, period = np.unique(rows["second"], return_inverse=True)
    shown = np.zeros((len(starts), len(charted) + 1), np.int64)
    np.add.at(shown, (period, column[rows["arm"]]), rows["shown"])
    ends = starts + period_lengths(starts, tally.folded_at)
    return {
        "arms": charted.tolist(),
        "starts": starts.tolist(),
        "ends": ends.tolist(),
        "shown": shown.tolist(),
    }
