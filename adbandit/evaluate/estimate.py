"""What another policy would have earned on some rows of a log, or why they cannot tell."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from adbandit.evaluate.interval import Sums
from adbandit.evaluate.rewards import Rewards
from worker.core.table import Floats

_FEWEST_EFFECTIVE_ROWS = 30
_MOST_CERTAIN = 0.99
# True weights average 1. These say when their mean is too far off to be chance or rounding, and
# when it is so far off that no value is given.
_STANDARD_ERRORS, _ROUNDING, _MOST_OFF = 3.5, 0.002, 0.1
# Few effective rows cannot prove that weight is missing, so below this it is taken to be.
_LEAST_MEAN_WEIGHT = 0.8
_MISFIT = "The probabilities do not fit the ads shown"
_HOLDOUTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
# A holdout is of help if it brings the estimate this many rewarded rows.
_HELPFUL_REWARDS, _HELPFUL_ROWS = 30, 200


class Weighted(NamedTuple):
    """The rows on which a policy is judged. Those that are not listed have a weight of zero."""

    weights: Floats
    rewards: Floats
    rows: int
    certain_rows: int
    """How many of them had a choice of ads, and got one with a probability of 1."""
    is_holdout: bool = False
    never_shown: Sequence[str] = ()
    """Ads that the policy would have shown often, and the log never did."""
    scarcest: str | None = None
    """Of the policy's ads, the one whose rows lack the most weight."""


class PolicyValue(NamedTuple):
    value: float | None
    low: float | None
    high: float | None
    effective_rows: float
    rows: int
    from_holdout: bool = False
    reason: str | None = None
    """Why there is no value."""
    holdout: float | None = None
    """The share of traffic that would have to get an even split, to give one."""

    @property
    def width(self) -> float:
        return math.inf if self.low is None or self.high is None else self.high - self.low


def best_estimate(options: Iterable[Weighted], rewards: Rewards, cost: float) -> PolicyValue:
    """From whichever rows tell most. The first option is all rows, and the other the holdout.

    `cost` is how many rows of an even split make one effective row for this policy.
    """
    whole, *others = (estimate(each, rewards) for each in options)
    best = min([whole, *others], key=lambda each: each.width)
    if best.reason is None or not best.rows or best.reason.startswith(_MISFIT):
        return best
    if rewards.why_unknown:
        return best._replace(reason=f"{best.reason} A longer log would help.")
    needed = cost * max(_HELPFUL_REWARDS / (rewards.share or math.inf), _HELPFUL_ROWS)
    # A holdout must add to what the log has already. A short log may be an even split as it is.
    present = max((each.rows / whole.rows for each in others), default=0)
    if whole.effective_rows < _FEWEST_EFFECTIVE_ROWS:
        present = max(present, whole.effective_rows * cost / whole.rows)
    enough = [each for each in _HOLDOUTS if each * whole.rows >= needed and each > present]
    holdout = enough[0] if enough else _HOLDOUTS[-1] if present < _HOLDOUTS[-1] else 1.0
    advice = f"A holdout of {holdout:.0%} would help"
    if not enough:
        rows = float(f"{max(needed / holdout, 2 * whole.rows):.2g}")
        advice += f", over about {rows:,.0f} rows"
    return best._replace(reason=f"{best.reason} {advice}.", holdout=holdout)


def estimate(weighted: Weighted, rewards: Rewards) -> PolicyValue:
    """The self-normalised estimate, within a 95% interval."""
    sums = Sums.of(weighted.weights, weighted.rewards, weighted.rows)
    basis = sums.effective_rows, weighted.rows, weighted.is_holdout
    if reason := _why_not(weighted, sums) or rewards.why_unknown:
        return PolicyValue(None, None, None, *basis, reason)
    # If weight is missing, some rows may have given the policy's ad next to no chance, and the
    # other rows say nothing about those.
    lacks_weight = _excess_weight(sums) < 0 or sums.w < _LEAST_MEAN_WEIGHT * sums.rows
    heaviest = weighted.rows if lacks_weight else 1
    low, high = rewards.interval(sums, weighted.weights, heaviest)
    return PolicyValue(sums.self_normalised, low, high, *basis)


def _why_not(weighted: Weighted, sums: Sums) -> str | None:
    if not weighted.rows:
        return "There are no rows to judge it on."
    excess, certain = _excess_weight(sums), weighted.certain_rows / weighted.rows
    if certain > _MOST_CERTAIN or (certain > 0.5 and excess < -_MOST_OFF):
        return (
            "The log's choices were certain, as those of ucb are, so it does not say what other "
            "choices would have earned."
        )
    if names := weighted.never_shown:
        more = f" and {len(names) - 1:,} more had" if len(names) > 1 else " had"
        return f"{names[0]!r}{more} next to no chance of being shown."
    if sums.effective_rows < _FEWEST_EFFECTIVE_ROWS:
        return f"There are too few effective rows: fewer than {_FEWEST_EFFECTIVE_ROWS}."
    if excess < -_MOST_OFF:
        return (
            f"On about {-excess:.0%} of the rows, its choice had next to no chance of being shown, "
            "or was not eligible."
        ) + (f" That is true above all of {weighted.scarcest!r}." if weighted.scarcest else "")
    if excess > _MOST_OFF:
        return (
            f"{_MISFIT}: the weights average {1 + excess:.2f}, "
            "and true ones average 1. Check that column, and that no rows were filtered out."
        )
    return None


def _excess_weight(sums: Sums) -> float:
    """How far the mean weight is above 1. Zero if chance can explain it."""
    mean = sums.w / sums.rows
    error = math.sqrt(max(sums.ww / sums.rows - mean**2, 0) / sums.rows)
    return mean - 1 if abs(mean - 1) > _STANDARD_ERRORS * error + _ROUNDING else 0
