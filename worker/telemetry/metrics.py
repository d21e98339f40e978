"""Every Prometheus metric. No label takes a campaign's or an ad's name, so all are bounded."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from schemas.events import Reason

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)

IMPRESSIONS = Counter("adbandit_impressions", "Impressions answered.", ["outcome"])
FEEDBACK = Counter("adbandit_feedback", "Feedback records counted.", ["outcome"])
DEAD_LETTERS = Counter("adbandit_dead_letters", "Records that could not be used.", ["reason"])
IGNORED = Counter("adbandit_ignored", "Records of unknown campaigns that were ignored.")
EXPIRED = Counter("adbandit_expired_records", "Records that left Kafka unread.", ["input"])
REPAIRS = Counter("adbandit_repairs", "Campaigns that were checked against the topics.")
LAG = Gauge("adbandit_lag_records", "Records that the group has yet to commit.", ["input"])
FENCED = Gauge("adbandit_fenced_campaigns", "Campaigns that get no ads until they are repaired.")
WAITING = Gauge("adbandit_waiting", "1 while the worker waits for a server.")
PLAN_AGE = Gauge("adbandit_plan_age_seconds", "The longest that a plan has been in use.")
BATCH_SECONDS = Histogram("adbandit_batch_seconds", "Time to work one batch.", buckets=_SECONDS)

# A series that first appears with its count already in it shows no increase, and raises no alert.
for _counter, _labels in (
    (IMPRESSIONS, ("in_time", "stale", "in_repair")),
    (FEEDBACK, ("credited", "duplicate", "late", "unmatched", "not_shown", "skipped")),
    (FEEDBACK, ("conversion_credited", "conversion_duplicate")),
    (DEAD_LETTERS, get_args(Reason)),
    (EXPIRED, ("impressions", "feedback")),
):
    for _label in _labels:
        _counter.labels(_label)


class _BulkHistogram(Collector):
    """Takes a batch's values at once, where Histogram.observe takes a lock for each."""

    def __init__(self, name: str, description: str) -> None:
        self._name, self._description = name, description
        self._at_most_ms = dict.fromkeys([*(1000 * bound for bound in _SECONDS), math.inf], 0)
        self._sum_ms = 0
        REGISTRY.register(self)

    def observe_ms(self, milliseconds: Sequence[int]) -> None:
        values = sorted(milliseconds)
        self._at_most_ms = {ms: n + bisect_right(values, ms) for ms, n in self._at_most_ms.items()}
        self._sum_ms += sum(values[bisect_right(values, 0) :])

    def collect(self) -> Iterator[HistogramMetricFamily]:
        bounds = [*map(str, _SECONDS), "+Inf"]
        buckets = list(zip(bounds, self._at_most_ms.values(), strict=True))
        yield HistogramMetricFamily(self._name, self._description, buckets, self._sum_ms / 1000)


DECISION_SECONDS = _BulkHistogram(
    "adbandit_decision_latency_seconds", "From an impression reaching Kafka to its decision."
)
