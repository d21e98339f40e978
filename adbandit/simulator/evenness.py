"""Which rows of a log were drawn by an even split. Those can be replayed with no --split."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc

from adbandit.evaluate.log import Log
from adbandit.evaluate.split import example_split
from schemas.errors import UserError
from worker.core.table import Floats, Ints

# The chance of refusing a log that was even, over all the tests of its counts together.
_RISK = 0.001
_FEWEST_EXPECTED = 5
_PERIODS, _MOST_CELLS = (2, 10, 100, 1000, 10_000), 5_000_000
_SINGLE_PRECISION = 1e-6
# Users who keep their ad make counts vary more than chance does. So if a log's probabilities say
# that it is even, only counts that are this far off can refute them.
_PLAINLY_UNEVEN = 0.3


def evenly_drawn(log: Log) -> Log:
    """The whole log, or else its holdout. Raises UserError if neither was drawn evenly."""
    if log.holdout.any() and not (log.has_probabilities and _says_even(log)):
        log = log.where(log.holdout)
    if log.has_probabilities and not _says_even(log):
        exact = 1 / log.choices
        row = np.abs(np.log(log.probabilities) - np.log(exact)).argmax()
        raise UserError(
            f"this log was not randomised evenly, so it cannot be replayed: "
            f"{log.names[log.arms[row]]!r} was shown with a probability of "
            f"{log.probabilities[row]:.3g}, where an even split among {log.choices[row]:,} ads "
            f"gives {exact[row]:.3g}. `adbandit evaluate` can use such a log"
        )
    if where := _uneven_counts(log):
        advice = (
            "Its probabilities cannot be right"
            if log.has_probabilities
            else f"If the split was fixed, state it, as in {example_split(log)}. With each row's "
            "probability, `adbandit evaluate` could use it"
        )
        raise UserError(
            f"this log was not randomised evenly, so it cannot be replayed: {where}. {advice}. If "
            "not every ad was eligible in every row, add --column eligible_arms=NAME"
        )
    return log


def _says_even(log: Log) -> bool:
    return np.allclose(log.probabilities * log.choices, 1, rtol=_SINGLE_PRECISION)


def _uneven_counts(log: Log) -> str | None:
    """Pearson's test, on each way of grouping the rows. It words the worst count that fails."""
    groupings = list(_groupings(log))
    shares = csr_array(log.sets).multiply(1 / np.maximum(log.sets.sum(axis=1), 1)[:, None])
    for groups, labels in groupings:
        by_set = csr_array(
            (np.ones(len(log)), (groups, log.eligible)), (len(labels), len(log.sets))
        )
        expected: Floats = (by_set @ shares).toarray()
        cells = groups * len(log.names) + log.arms
        shown = np.bincount(cells, minlength=expected.size).reshape(expected.shape)
        counted = expected >= _FEWEST_EXPECTED
        misfit = (shown - expected) ** 2 / np.maximum(expected, 1) * counted
        freedom = (1 - expected / np.maximum(expected.sum(axis=1), 1)[:, None])[counted].sum()
        if freedom < 0.5 or chdtrc(freedom, misfit.sum()) > _RISK / len(groupings):
            continue
        if not log.has_probabilities or misfit.sum() > _PLAINLY_UNEVEN**2 * len(log):
            group, arm = np.unravel_index(misfit.argmax(), misfit.shape)
            return (
                f"{labels[group]}{log.names[arm]!r} was shown {shown[group, arm]:,} times, where "
                f"an even split gives about {expected[group, arm]:,.0f}"
            )
    return None


def _groupings(log: Log) -> Iterator[tuple[Ints, list[str]]]:
    """Each row's group, and the words that bring in each group."""
    rows, ads = len(log), len(log.names)
    yield np.zeros(rows, np.int64), [""]
    if log.has_probabilities:
        return
    for count in _PERIODS:
        if count * ads <= min(rows / _FEWEST_EXPECTED, _MOST_CELLS):
            labels = [f"in part {n + 1:,} of {count:,} by time, " for n in range(count)]
            yield np.arange(rows) * count // rows, labels
    if log.slots.any():
        yield log.slots, [f"in slot {n + 1}, " for n in range(log.slots.max() + 1)]
    for name, (values, groups) in log.context.items():
        yield groups, [f"where {name} is {value or 'unknown'}, " for value in values]
