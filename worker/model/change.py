"""Noticing that an ad's rate has changed.

A change is a step or a ramp in the log rate of one ad, or a step in that of all. Each possible one
gets a posterior chance, from who got the clicks and from how many there were in all. Arrays have a
column for each arm, and a last one for all of them.
"""

from typing import NamedTuple

import numpy as np

from worker.core.table import Floats
from worker.model.evidence import Evidence
from worker.model.quality import Comparison, compare
from worker.model.shapes import RAMP_STARTS, Shapes
from worker.model.tide import Tide, TideReadings

# In the log rate, the best ad's change is a fall as a rule. That of an ad that is behind it is
# less sure, and closes the gap. So does that of an ad whose lead is too good to last.
_USUAL_FALL, _VARIANCE, _VARIANCE_PER_GAP, _USUAL_LEAD = 0.2, 0.1, 0.5, 0.5
_TIDE_STEP_VARIANCE = 1.0
# Some ad changes once in this many of the campaign's clicks, and the tide once in this many.
_CLICKS_PER_CHANGE, _CLICKS_PER_TIDE_STEP = 450_000, 50_000
# An ad also wears, at once or slowly, once in this many of its own clicks.
_CLICKS_PER_WEAR = 120_000
# However many clicks there are, the prior odds of any one change stay under this.
_HIGHEST_ODDS = 0.05
# What changed one ad, such as a new audience, may well have changed others at the same time. And a
# step in the tide, such as an outage, often takes a few periods.
_ODDS_OF_JOINT_CHANGE, _PERIODS_AROUND = 0.5, 4
# Taking a change for proven costs an ad only its record, but a step in the tide would hide wear.
_PROOF, _PROOF_FOR_TIDE = 0.9, 0.99
_MOST_CHANGES = 8
# An ad needs about this many clicks before it can be taken for the best.
_CLICKS_TO_LEAD = 10
_NEAR_ZERO = 1e-9


class Doubt(NamedTuple):
    """Per arm, the chance of a change that is not proven, and how it would move the log quality."""

    chance: Floats
    shift: Floats
    variance: Floats


class SinceChanges(NamedTuple):
    """What is left to go by, once the proven changes are allowed for."""

    evidence: Evidence
    comparison: Comparison
    doubt: Doubt
    tide: Floats
    """The prior covariance of the settled periods' tides, for a campaign of this kind."""


class _Change(NamedTuple):
    period: int
    column: int


def trace_history(evidence: Evidence) -> SinceChanges:
    """Each ad is compared since its last proven change."""
    comparison, arms = compare(evidence), evidence.clicks.shape[1]
    if evidence.settled < 2:
        return SinceChanges(evidence, comparison, Doubt(*np.zeros((3, arms))), np.zeros((0, 0)))
    tide, proven = Tide(evidence), list[_Change]()
    while True:
        change, doubt, kinds = _weigh(evidence, comparison, tide, proven)
        if not change or len(proven) == _MOST_CHANGES:
            return SinceChanges(evidence, comparison, doubt, tide.covariance(kinds))
        proven.append(change)
        if change.column == arms:
            tide.allow_step(change.period)
        else:
            evidence = evidence.without(change.column, before=change.period)
            comparison = compare(evidence)


def _weigh(
    evidence: Evidence,
    comparison: Comparison,
    tide: Tide,
    proven: list[_Change],
) -> tuple[_Change | None, Doubt, Floats]:
    """A further change if one is proven, the doubt, and the chance of each kind of tide.

    Arrays are kinds of tide × shapes × columns.
    """
    due = evidence.exposure[: evidence.settled] * comparison.qualities
    totals = TideReadings.of(evidence.clicks[: len(due)], due, comparison.information.sum(axis=0))
    due = np.column_stack([due, due.sum(axis=1)])
    shapes = Shapes(due)
    log_chances, score, information = tide.weigh(totals, shapes)
    own_score, own_information, part_left = _in_share(comparison, len(due), shapes)

    # The prior and the likelihood of a change's size are both normal, so its posterior is too.
    means, variances = _prior_of_sizes(comparison)
    score += own_score + means / variances
    spread = 1 / (np.maximum(information + own_information, 0) + 1 / variances)
    sizes = score * spread
    log_weights = (score * sizes - means**2 / variances + np.log(spread / variances)) / 2
    log_weights += log_chances[:, None, None]
    highest = max(log_weights.max(), log_chances.max())
    odds = _odds(due, proven)
    weights = np.exp(np.maximum(log_weights - highest, -100)) * odds + 1e-60

    # Changes do not exclude each other, so each is held against none and the strongest other.
    by_column = weights.sum(axis=(0, 1))
    runner_up, first = by_column.argsort()[-2:]
    others = np.full(len(by_column), by_column[first])
    others[first] = by_column[runner_up]
    unchanged = np.exp(log_chances - highest)
    chances = by_column / (by_column + others + unchanged.sum())
    kinds = unchanged + weights.sum(axis=(1, 2))
    # A ramp too is cut where a step fits it best. What is left of it is weighed again.
    change = _Change(int(weights[:, : len(due), first].sum(axis=0).argmax()), int(first))

    weights /= by_column
    shift = (weights * sizes * part_left).sum(axis=(0, 1))
    square = (weights * (sizes**2 + spread) * part_left**2).sum(axis=(0, 1))
    doubt = Doubt(chances[:-1], shift[:-1], (square - shift**2)[:-1])
    proof = _PROOF if first < len(doubt.chance) else _PROOF_FOR_TIDE
    return change if chances[first] > proof else None, doubt, kinds / kinds.sum()


def _in_share(
    comparison: Comparison, periods: int, shapes: Shapes
) -> tuple[Floats, Floats, Floats]:
    """Each change's score and information, and the part of it that the arm's quality lacks."""
    _, clicks, due, told = comparison
    # The last column stays zero, since a step in all ads moves no ad's share.
    arrays = np.zeros((3, periods, due.shape[1] + 1))
    arrays[..., :-1] = (clicks - due)[:periods], due[:periods], told[:periods]
    (surplus, due, told), totals = shapes.sums(arrays), arrays.sum(axis=1) + _NEAR_ZERO
    surplus -= totals[0] * told / totals[2]
    information = np.maximum(shapes.sums(arrays[2], power=2) - told**2 / totals[2], 0)
    # The root of the deviance is a z-score that stays honest for small counts.
    expected = information + 0.5
    score = np.sign(surplus) * np.sqrt(deviance(surplus, expected) * expected)
    return score, information, 1 - due / totals[1]


def deviance(surplus: Floats, expected: Floats) -> Floats:
    """Of a Poisson count that is out by this much. A shortfall is judged as the same excess."""
    size = abs(surplus)
    return np.maximum(2 * ((expected + size) * np.log1p(size / expected) - size), 0)


def _prior_of_sizes(comparison: Comparison) -> tuple[Floats, Floats]:
    """Per column, a mean and a variance."""
    clicks, qualities = comparison.clicks.sum(axis=0), comparison.qualities
    order = (qualities * clicks / (clicks + _CLICKS_TO_LEAD)).argsort()
    gaps = np.maximum(np.log(qualities[order[-1]] / qualities), 0)
    lead = np.log(qualities[order[-1]] / qualities[order[-2:][0]])
    gaps[order[-1]] = -max(lead - _USUAL_LEAD, 0)
    variances = _VARIANCE + _VARIANCE_PER_GAP * abs(gaps)
    return np.append(gaps - _USUAL_FALL, 0), np.append(variances, _TIDE_STEP_VARIANCE)


def _odds(due: Floats, proven: list[_Change]) -> Floats:
    """Of each change, as shapes × columns, before the evidence."""
    total, arms = due[:, -1:], due.shape[1] - 1
    steps = due / _CLICKS_PER_WEAR + total / _CLICKS_PER_CHANGE / arms
    steps[:, -1:] = total / _CLICKS_PER_TIDE_STEP
    np.minimum(steps, _HIGHEST_ODDS, out=steps)
    for period, column in proven:
        if column < arms:
            steps[period, :-1] += _ODDS_OF_JOINT_CHANGE
        else:
            around = slice(max(period - _PERIODS_AROUND, 0), period + _PERIODS_AROUND + 1)
            steps[around, -1] += _ODDS_OF_JOINT_CHANGE
    # A step needs something before it.
    steps *= due.cumsum(axis=0) > due
    ramp = np.minimum(due.sum(axis=0) / _CLICKS_PER_WEAR / len(RAMP_STARTS), _HIGHEST_ODDS)
    ramp[-1] = 0
    return np.vstack([steps, *[ramp] * len(RAMP_STARTS)])
