"""Draws that a user's id decides, so that the same user keeps the same ad with nothing stored.

Each pair of a user and an ad has an exponential clock, from a hash. The clock is divided by the
ad's chance, and the lowest wins. Over users, each ad then wins with just its chance. When chances
change, only the users whose race was close move, and an ad that drops out frees only its own.
"""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schemas.campaign import Campaign
from worker.core.model import digest_of
from worker.core.table import Floats, Ints

COHORTS = 32

Keys = NDArray[np.uint64]

_USER = np.dtype([("key", "<u8"), ("holdout", "<u4"), ("cohort", "u1")])
# The constants of SplitMix64, which turns related numbers into ones that look independent.
_STEP, _ROUNDS = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


class Users(NamedTuple):
    """With an entry for each impression. One that has no user gets a random key, and cohort 0."""

    keys: Keys
    holdout_ranks: Ints
    """Spread evenly below 2^32."""
    cohorts: Ints
    arm_keys: Keys
    """This has an entry for each active arm instead."""

    def winners(self, chances: Floats, slot: int) -> Ints:
        """The column that each user draws. Each slot has clocks of its own."""
        mixed = self.keys[:, None] + (self.arm_keys + slot * _STEP % 2**64)
        for shift, factor in _ROUNDS:
            mixed ^= mixed >> shift
            mixed *= factor
        evenly = ((mixed >> 12) + 0.5) / 2**52
        columns: Ints = (chances / np.log(evenly)).argmin(axis=1)
        return columns


class Lottery:
    """For one campaign's active arms."""

    def __init__(self, campaign: Campaign, rng: np.random.Generator) -> None:
        self._rng = rng
        self._hash = blake2b(digest_of(campaign.name), digest_size=_USER.itemsize)
        names = (campaign.arms[arm] for arm in campaign.active)
        self._arm_keys = np.frombuffer(b"".join(digest_of(name)[:8] for name in names), "<u8")

    def users(self, ids: Sequence[str | None]) -> Users:
        digests, size = [], _USER.itemsize
        spare = self._rng.bytes(size * len(ids)) if None in ids else b""
        for number, user_id in enumerate(ids):
            if user_id is not None:
                digest = self._hash.copy()
                digest.update(user_id.encode())
                digests.append(digest.digest())
            else:
                digests.append(spare[number * size : (number + 1) * size])
        found = np.frombuffer(b"".join(digests), _USER)
        cohorts = (found["cohort"] % COHORTS + 1) * np.fromiter(map(bool, ids), np.int64)
        return Users(found["key"], found["holdout"], cohorts, self._arm_keys)
