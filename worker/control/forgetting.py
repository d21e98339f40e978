"""Keeping each campaign small, by forgetting the decisions that no record can name any more."""

import threading
from collections.abc import Sequence

from schemas.campaign import Campaign, Offsets
from worker.core.model import Watermarks
from worker.store.connection import Connection
from worker.store.decisions import forget_some

# The work goes in slices with pauses, so that no batch waits long for Redis or the interpreter.
_CAMPAIGNS_PER_SLICE, _PAUSE_SECONDS = 10, 0.002


def forget_old(
    redis: Connection,
    campaigns: Sequence[Campaign],
    checkpoint: Offsets,
    read_to: Watermarks,
    closed: threading.Event,
) -> list[Campaign]:
    """Returns those that are fenced, and so need a repair."""
    left, fenced = list(campaigns), []
    while left and not closed.wait(_PAUSE_SECONDS if len(left) > 1 else 0):
        some, left = left[:_CAMPAIGNS_PER_SLICE], left[_CAMPAIGNS_PER_SLICE:]
        results = forget_some(redis, some, checkpoint, read_to)
        for campaign, result in zip(some, results, strict=True):
            if result.fenced:
                fenced.append(campaign)
            elif result.more_to_forget:
                left.append(campaign)
    return fenced
