"""Moving campaigns out of format v2, which version 0.2.0 wrote.

All that v2 holds is valid in v3, so the keys are only renamed. That keeps 0.2.0 away from the newer
decisions and tables, which it would misread.
"""

from itertools import chain

from worker.core.table import TOTALS
from worker.store.connection import Connection
from worker.store.keys import CAMPAIGN_KEYS, campaign_key, names_key

_PARTS = [
    "campaign",
    *(part for part in CAMPAIGN_KEYS if part not in ("campaign", *TOTALS)),
    *(f"draft:{part}" for part in CAMPAIGN_KEYS),
]


def move(redis: Connection, name: str) -> bool:
    """It can be repeated, also by several workers at once. True if this call moved it."""
    namespace = redis.namespace
    old_and_new = [
        (campaign_key(namespace, name, part, "v2"), campaign_key(namespace, name, part))
        for part in _PARTS
    ]
    moved, exists = redis.call("migrations/v2_move", list(chain(*old_and_new)))
    if exists:
        redis.call("register", [names_key(namespace)], name)
    return bool(moved)
