"""Draws that a user's id decides, so that the same user keeps the same ad with nothing stored.

Each pair of a user and an ad has an exponential clock, from a hash. The clock is divided by the
ad's chance, and the lowest wins. Over users, each ad then wins with just its chance. When chances
change, only the users whose race was close move, and an ad that drops out frees only its own.
"""

import struct
from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from schemas.campaign import Campaign
from worker.core.model import Proposal, digest_of
from worker.core.odds import Odds

COHORTS = 32

_TICKET = struct.Struct("<QIB")
# The constants of SplitMix64, which turns related numbers into ones that look independent.
_STEP, _ROUNDS = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


class Lottery:
    """For one campaign's active arms."""

    def __init__(self, campaign: Campaign) -> None:
        self._hash = blake2b(digest_of(campaign.name), digest_size=_TICKET.size)
        names = (campaign.arms[arm] for arm in campaign.active)
        self._arm_keys = np.frombuffer(b"".join(digest_of(name)[:8] for name in names), "<u8")

    def ticket(self, user_id: str) -> tuple[int, int, int]:
        """The user's key, a rank for the holdout that is spread evenly below 2^32, and cohort."""
        digest = self._hash.copy()
        digest.update(user_id.encode())
        key, rank, cohort = _TICKET.unpack(digest.digest())
        return key, rank, cohort % COHORTS + 1

    def winners(self, drawing: Sequence[tuple[Proposal, Odds]]) -> list[int]:
        """The column that each user draws. Each slot has clocks of its own."""
        keys = [(each.user_key + len(each.picks) * _STEP) % 2**64 for each, _ in drawing]
        mixed = np.array(keys, np.uint64)[:, None] + self._arm_keys
        for shift, factor in _ROUNDS:
            mixed ^= mixed >> shift
            mixed *= factor
        evenly = ((mixed >> 12) + 0.5) / 2**52
        chances = np.frombuffer(b"".join([odds.row for _, odds in drawing]), np.float32)
        columns: list[int] = (chances.reshape(mixed.shape) / np.log(evenly)).argmin(axis=1).tolist()
        return columns
