"""A log of ads shown, by column. `evaluate` and `simulate` both work on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from schemas.campaign import Goal
from worker.core.table import Floats, Ints, Mask

Note = Callable[[str], None]
"""Tells the user what was guessed or left out."""

# With fewer closed rows than this, a provisional answer from all rows is of more use.
_FEWEST_CLOSED, _LEAST_CLOSED_SHARE = 100, 0.1


class LoggedAttribute(NamedTuple):
    labels: list[str | None]
    """None stands for a value that is unknown."""
    values: Ints
    """Of each row, as an index into the labels."""


@dataclass(frozen=True)
class Log:
    """Rows are in order of time, and the slots of one impression follow each other."""

    goal: Goal
    names: list[str]
    """Of the ads."""
    sets: Mask
    """Sets × ads: each distinct set of eligible ads."""
    eligible: Ints
    """Of each row, as an index into the sets."""
    arms: Ints
    rewards: Floats
    clicked: Mask
    probabilities: Floats
    """NaN if the log gives none."""
    times: Ints
    """In milliseconds. Without a time in the log, each row comes one after the row above it."""
    slots: Ints
    """Numbered from 0."""
    earlier_slots: Ints
    """How many rows just above this one belong to the same impression."""
    holdout: Mask
    """Whether the log says that the row was set aside for an even split."""
    window_open: Mask
    context: dict[str, LoggedAttribute]

    def __len__(self) -> int:
        return len(self.arms)

    def where(self, rows: Mask | Ints | slice) -> Self:
        return replace(
            self,
            eligible=self.eligible[rows],
            arms=self.arms[rows],
            rewards=self.rewards[rows],
            clicked=self.clicked[rows],
            probabilities=self.probabilities[rows],
            times=self.times[rows],
            slots=self.slots[rows],
            earlier_slots=self.earlier_slots[rows],
            holdout=self.holdout[rows],
            window_open=self.window_open[rows],
            context={
                name: LoggedAttribute(labels, values[rows])
                for name, (labels, values) in self.context.items()
            },
        )

    def by_time(self) -> Self:
        is_in_order = (np.diff(self.times) >= 0).all()
        return self if is_in_order else self.where(self.times.argsort(kind="stable"))

    def first_slots(self) -> Self:
        return self.where(self.earlier_slots == 0) if self.earlier_slots.any() else self

    @cached_property
    def choices(self) -> Ints:
        """How many ads each row was drawn among."""
        counts: Ints = self.sets.sum(axis=1)[self.eligible]
        return counts

    @property
    def has_probabilities(self) -> bool:
        return not np.isnan(self.probabilities).any()

    def sums_where_eligible(self, values: ArrayLike | None = None) -> Floats:
        """Per ad, over the rows where it was eligible. Without values, it counts the rows."""
        by_set = np.bincount(self.eligible, values, len(self.sets)).astype(float)
        sums: Floats = np.einsum("s,sa->a", by_set, self.sets)
        return sums


class Settled(NamedTuple):
    log: Log
    left_out: int
    is_provisional: bool
    """Whether it holds rows whose reward may still grow."""

    @property
    def notes(self) -> list[str]:
        goal = self.log.goal
        if self.is_provisional:
            return [
                f"These figures are provisional. They count the {goal} so far, and more may still "
                "arrive. They will rise most for the ads whose feedback is slowest. Export again "
                "once the windows have closed."
            ]
        if self.left_out:
            return [
                f"The latest {self.left_out:,} rows are left out, since their {goal} may still "
                "arrive. --include-open counts them as they stand."
            ]
        return []


def settled(log: Log, include_open: bool = False) -> Settled:
    """The rows from before the first one whose window is open.

    The cut goes by time alone. Where a click opens or closes a row, leaving out just the open rows
    would move the rate.
    """
    if not log.window_open.any():
        return Settled(log, 0, is_provisional=False)
    closed = int(log.times.searchsorted(log.times[log.window_open.argmax()]))
    if include_open or closed < max(_FEWEST_CLOSED, _LEAST_CLOSED_SHARE * len(log)):
        return Settled(log, 0, is_provisional=True)
    return Settled(log.where(slice(closed)), len(log) - closed, is_provisional=False)
