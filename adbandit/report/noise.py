"""Dispersion: how many times more the counts vary than chance alone would make them.

Real rates wobble, and an ad that was up for a few minutes would otherwise pass for a better one.
"""

from typing import NamedTuple, Self

import numpy as np

from worker.core.table import Floats, Ints

# Shorter periods share their wobble and so hide it. They are added up into blocks this long.
_BLOCK_SECONDS = 64
# A shorter campaign is a snapshot, such as a file that was replayed, and has no blocks.
_SNAPSHOT_SECONDS = 30
# The first guess at the dispersion, and how many blocks it is worth.
_FIRST_GUESS, _BLOCKS_GUESSED = 2.0, 2.0
# Until there are more blocks than this to tell, each ad's log rate may wobble with this variance.
_FIRST_BLOCKS, _FIRST_WOBBLE = 3, 0.3**2
# An outage or a step is one event, and must not pass for noise in every block.
_HIGHEST_CHI_SQUARE = 25
# In a comparison's own dispersion, that of the campaign's totals is worth this many blocks.
_BLOCKS_BORROWED = 8.0
# Neighbouring blocks still share some wobble, so only about this part of it is seen.
_PART_SEEN = 2 / 3
_NEAR_ZERO = 1e-12


class Noise(NamedTuple):
    block_seconds: int = 1
    of_totals: float = _FIRST_GUESS
    """From one block to the next. Once a bandit has settled, its ads seldom meet to show more."""
    is_guessed: bool = False
    """Whether most of it is the first guess at the wobble, since the campaign is still young."""

    @classmethod
    def of(cls, starts: Floats, seconds: float, clicks: Floats, due: Floats) -> Self:
        """From each period's clicks and those due at a steady level, over so many seconds."""
        block_seconds, guess = 1, _FIRST_GUESS
        if seconds > _SNAPSHOT_SECONDS:
            block_seconds, blocks = _BLOCK_SECONDS, max(seconds / _BLOCK_SECONDS, 1)
            guess += _FIRST_WOBBLE * clicks.sum() / blocks / 2 * min(_FIRST_BLOCKS / blocks, 1)
        clicks, due = (_by_block(starts, block_seconds, each) for each in (clicks, due))
        clicks, due = clicks[due > 0], due[due > 0]
        both, share = clicks[1:] + clicks[:-1], due[1:] / (due[1:] + due[:-1])
        variance = both * share * (1 - share) + _NEAR_ZERO
        squares = np.minimum((clicks[1:] - both * share) ** 2 / variance, _HIGHEST_CHI_SQUARE)
        # Noise shows least in the shortest blocks, and the longest are too few to go by.
        weights = np.sqrt(variance / variance.max(initial=1))
        total = weights @ squares + _BLOCKS_GUESSED * guess
        is_guessed = _BLOCKS_GUESSED * (guess - _FIRST_GUESS) > total / 2
        return cls(
            block_seconds, float(total / (weights.sum() + _BLOCKS_GUESSED)), bool(is_guessed)
        )

    def dispersion(self, starts: Floats | Ints, residuals: Floats, variances: Floats) -> Floats:
        """The sandwich estimate of a variance over the model's, for each column of periods.

        Old periods are merged, so a few may hold most of the evidence, and then say little.
        """
        residuals = _by_block(starts, self.block_seconds, residuals)
        variances = _by_block(starts, self.block_seconds, variances)
        total = variances.sum(axis=0) + _NEAR_ZERO
        blocks = np.maximum(total**2 / ((variances**2).sum(axis=0) + _NEAR_ZERO), 1)
        squares = blocks * (residuals**2).sum(axis=0) / total
        borrowed = _BLOCKS_BORROWED * self.of_totals
        blended: Floats = (squares + borrowed) / (blocks - 1 + _BLOCKS_BORROWED)
        blended += (blended - 1).clip(0) * (1 / _PART_SEEN - 1)
        return blended


def _by_block(starts: Floats | Ints, seconds: int, values: Floats) -> Floats:
    _, firsts = np.unique(starts // seconds, return_index=True)
    return np.add.reduceat(values, firsts)
