"""Minimum shares, which lift some ads' chances and lower the others' in proportion."""

import numpy as np

from schemas.campaign import Campaign
from worker.core.table import Floats


def min_shares(campaign: Campaign) -> Floats:
    """Of each active arm."""
    flights = (campaign.flights.get(campaign.arms[arm]) for arm in campaign.active)
    return np.array([flight.min_share if flight else 0.0 for flight in flights])


def at_least(chances: Floats, floors: Floats) -> Floats:
    """Along the last axis. Making room for one ad may push another under its own floor."""
    lifted, pinned = chances, np.zeros(np.broadcast_shapes(chances.shape, floors.shape), bool)
    while (short := (lifted < floors) & ~pinned).any():
        pinned |= short
        free, room = chances * ~pinned, 1 - (floors * pinned).sum(axis=-1, keepdims=True)
        scale = np.maximum(room, 0) / np.maximum(free.sum(axis=-1, keepdims=True), 1e-300)
        lifted = np.where(pinned, floors, free * scale)
    return lifted
