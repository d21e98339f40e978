"""How much each position is noticed, so that an ad is not judged by where it stood.

Better ads get the better slots, so raw rates by slot would overstate it. The worth of a position
comes only from one ad standing in different slots within one period, which the draws see to.
"""

from dataclasses import replace

import numpy as np

from worker.core.model import UNIT_WEIGHT
from worker.core.table import AnyTable, Floats, Table
from worker.core.tally import Tally

# Before there is evidence, slot n is worth n to this power, with this variance in the logarithm.
_USUAL_POWER, _VARIANCE = -0.7, 0.4
_STEPS = 5


def position_worth(timeline: Table) -> Floats:
    """By a table's `slot`, where 0 is a lone ad. The best position that was used is worth 1."""
    if "slot" not in timeline or not len(timeline):
        return np.ones(1)
    slot, slots = timeline["slot"], int(timeline["slot"].max()) + 1
    alike = (timeline["second"] * (timeline["arm"].max() + 1) + timeline["arm"]) * 2
    group = np.unique(alike + timeline["restricted"], return_inverse=True)[1]
    exposure, events = (
        np.bincount(group * slots + slot, each, (group.max() + 1) * slots).reshape(-1, slots)
        for each in (
            timeline["shown"] + timeline["extra_weight"] / UNIT_WEIGHT,
            timeline["clicks"] + timeline["converted"],
        )
    )
    is_used = exposure.any(axis=0)
    tells = (np.count_nonzero(exposure, axis=1) > 1) & events.any(axis=1)
    exposure, events = exposure[tells], events[tells]
    # Newton's method on the conditional likelihood, in which each group's own rate drops out.
    logs = usual = _USUAL_POWER * np.log(np.maximum(np.arange(slots), 1))
    for _ in range(_STEPS):
        share = exposure * np.exp(logs)
        share /= share.sum(axis=1, keepdims=True)
        due = share * events.sum(axis=1, keepdims=True)
        information = np.diag(due.sum(axis=0) + 1 / _VARIANCE) - due.T @ share
        score = (events - due).sum(axis=0) - (logs - usual) / _VARIANCE
        logs = logs + np.linalg.solve(information, score).clip(-1, 1)
    worth: Floats = np.exp(logs - logs[is_used].max(initial=logs.min()))
    return worth


def by_worth(table: AnyTable, worth: Floats) -> AnyTable:
    """With each show counted by its position's worth. The slots stay apart."""
    factor = worth[np.minimum(table["slot"], len(worth) - 1)]
    return table.scaled(factor, "shown", "extra_weight")


def in_one_position(tally: Tally, worth: Floats) -> Tally:
    """The folded tally with no slots, in which a show counts as much as its position is worth."""
    if "slot" not in tally.timeline:
        return tally

    def weighed(table: AnyTable) -> AnyTable:
        return by_worth(table, worth).without("slot").summed()

    return replace(tally, timeline=weighed(tally.timeline), pairs=weighed(tally.pairs))
