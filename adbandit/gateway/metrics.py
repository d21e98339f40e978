"""The gateway's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from adbandit.gateway.answers import STATUSES

# Not the default registry, whose metrics would make a gateway pass for a worker in the alerts.
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

DECIDE_SECONDS = Histogram(
    "adbandit_gateway_decide_seconds",
    "Time to answer /decide, for requests that were not refused.",
    buckets=(0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0),
    registry=REGISTRY,
)
NOT_SHOWN = Counter(
    "adbandit_gateway_not_shown",
    "Impressions that the gateway took back.",
    ["cause"],
    registry=REGISTRY,
)
FEEDBACK = Counter("adbandit_gateway_feedback", "Feedback events sent.", registry=REGISTRY)
REFUSED = Counter("adbandit_gateway_refused", "Requests refused.", ["reason"], registry=REGISTRY)
IN_HAND = Gauge("adbandit_gateway_requests_in_hand", "Requests under way.", registry=REGISTRY)
UNSENT = Gauge("adbandit_gateway_unsent_records", "Records not yet in Kafka.", registry=REGISTRY)

# A series that first appears with its count already in it shows no increase, and raises no alert.
for _reason in STATUSES:
    REFUSED.labels(_reason)
for _cause in ("deadline", "caller_gone"):
    NOT_SHOWN.labels(_cause)
