"""Sizes past which input is refused, and the fixed allowances of the counting rules."""

MAX_RECORD_BYTES = 256 * 1024
MAX_ID_LENGTH = 512
MAX_NAME_LENGTH = 200
MAX_ARMS = 2000
# A removed arm keeps its number, which a stored decision holds in two bytes.
MAX_ARMS_EVER = 30_000
# A definition must fit in one Kafka record. Flights aside, it lists each arm twice at most.
MAX_ARM_NAMES_BYTES, MAX_TERMS_BYTES = 450_000, 980_000
MAX_SLOTS = 20
MAX_ORDER_VALUE = 10**9
MAX_ORDERS = 100
MAX_ATTRIBUTES = 32
MAX_EDGES = 31
MAX_WINDOW_MS = 30 * 86_400_000
DAYS_KEPT = 400

# Feedback may reach Kafka this long before its impression, and still belong to it.
EARLY_FEEDBACK_MS = 60_000
# How far the clocks of Kafka and Redis may differ without any effect on the counts.
CLOCK_SKEW_MS = 5_000
SHORTEST_GRACE_MS, LONGEST_GRACE_MS = 10_000, 600_000


def grace_ms(window_ms: int) -> int:
    """How long after a window feedback from inside it may still reach Kafka."""
    return min(max(window_ms, SHORTEST_GRACE_MS), LONGEST_GRACE_MS)
