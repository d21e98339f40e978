"""Drawing for many impressions at once, each with its own eligible ads and number of slots."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from worker.core.chances import Fit
from worker.core.context import Viewer
from worker.core.model import NO_ARM, UNIT_WEIGHT, Pick, Proposals
from worker.core.table import Floats, Ints, Mask
from worker.core.users import Users

_NO_PICK: Pick = NO_ARM, 0.0, NO_ARM, UNIT_WEIGHT


class Drawer(NamedTuple):
    active: Ints
    fit: Fit
    even_split: Fit
    """For the holdout."""
    ignores_viewers: bool
    """Whether the fit gives the same chances whenever the same ads are eligible."""
    rng: np.random.Generator

    def draw(
        self,
        eligible: Mask,
        viewers: Sequence[Viewer],
        holdouts: list[bool],
        users: Users | None,
        slots: Sequence[int | None],
    ) -> Proposals:
        """Each slot is drawn among the eligible ads that the slots before it have left."""
        count, held = len(viewers), np.array(holdouts)
        left = np.ones((count, 1), bool) & eligible
        answered, restricted = left.any(axis=1), ~left.all(axis=1)
        wanted = np.array([each or 1 for each in slots]) if any(slots) else np.ones(count, np.int64)
        # Impressions that have drawn the same ads so far have the same ads left.
        history = np.zeros(count, np.int64) if eligible.ndim == 1 else None
        columns: list[tuple[list[Any], ...]] = []
        for slot in range(most := wanted.max()):
            if not (is_filled := (wanted > slot) & left.any(axis=1)).any():
                columns.append(tuple([each] * count for each in _NO_PICK))
                continue
            chances, weights = self._chances(left, viewers, is_filled, held, history)
            picked = users.winners(chances, slot) if users else self._random_columns(chances)
            drawn = np.arange(count), picked
            arms = np.where(is_filled, self.active[picked], NO_ARM)
            probabilities, rivals = as_stored(chances[drawn]).tolist(), [NO_ARM] * count
            if history is None:
                chances[drawn] = 0
                others = self.active[self._random_columns(chances)]
                others = np.where(chances.any(axis=1), others, arms)
                rivals = np.where(restricted, others, NO_ARM).tolist()
            elif slot + 1 < most:
                history = np.unique(history * len(self.active) + picked, return_inverse=True)[1]
            left[drawn] = False
            columns.append((arms.tolist(), probabilities, rivals, weights[drawn].tolist()))

        later: Sequence[tuple[Pick, ...]] = [()] * count
        if len(columns) > 1:
            picks = zip(*(zip(*each, strict=True) for each in columns[1:]), strict=True)
            later = [each if n > 1 else () for each, n in zip(picks, wanted.tolist(), strict=True)]
        cohorts = users.cohorts.tolist() if users else [0] * count
        first_arms, first_probabilities, *rest = columns[0]
        holdouts = (held & answered).tolist()
        return Proposals._make((first_arms, first_probabilities, holdouts, *rest, cohorts, later))

    def _chances(
        self,
        left: Mask,
        viewers: Sequence[Viewer],
        is_filled: Mask,
        held: Mask,
        history: Ints | None,
    ) -> tuple[Floats, Ints]:
        """Impressions × arms, of the chances and of the weights."""
        chances, weights = np.zeros(left.shape), np.full(left.shape, UNIT_WEIGHT)
        for fit, chosen in ((self.fit, is_filled & ~held), (self.even_split, is_filled & held)):
            if not len(rows := chosen.nonzero()[0]):
                continue
            asked, answers = rows, np.arange(len(rows))
            if history is not None and self.ignores_viewers:
                _, firsts, answers = np.unique(
                    history[rows], return_index=True, return_inverse=True
                )
                asked = rows[firsts]
            some = viewers if len(asked) == len(viewers) else [viewers[n] for n in asked.tolist()]
            probabilities, given = fit(left[asked], some)
            chances[rows] = probabilities[answers]
            if given is not None:
                weights[rows] = given[answers]
        return chances, weights

    def _random_columns(self, chances: Floats) -> Ints:
        running = chances.cumsum(axis=1)
        passed = running[:, :-1] <= self.rng.random((len(chances), 1)) * running[:, -1:]
        columns: Ints = passed.sum(axis=1)
        return columns


def as_stored(chances: Floats) -> Floats:
    """A stored probability has single precision, and a repeated decision must equal the first."""
    return chances.astype(np.float32).astype(float)
