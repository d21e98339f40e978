"""Learning which ad is best for which audience.

An audience is a value of one attribute, or of two together. A rate is taken to be the audience's
base rate × the ad's quality × a taste, and each taste is pulled towards 1 by a Gamma prior. The
attributes and the prior's strength are those under which the log is likeliest. Nothing here is
reported as a result: what is learned is judged on other rows.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from adbandit.evaluate.log import Log
from worker.core.table import Floats, Ints

_PRIOR_STRENGTHS = (1.0, 4.0, 16.0, 64.0, 256.0)
# Tastes must make the log about twenty times as likely, and a second attribute as much again.
_LEAST_LOG_EVIDENCE = 3
_MOST_PAIRED, _MOST_CELLS = 8, 500_000
_PRIOR_REWARDS, _ROUNDS = 2, 10
_ROWS_AT_ONCE = 4096


class Rule(NamedTuple):
    """Show the eligible ad with the highest score."""

    attributes: tuple[str, ...]
    scores: Floats
    """Audiences × ads."""
    evidence: float

    def choices(self, log: Log) -> Ints:
        keys = audiences_of(log, self.attributes) * len(log.sets) + log.eligible
        distinct, inverse = np.unique(keys, return_inverse=True)
        best = [
            np.where(
                log.sets[some % len(log.sets)], self.scores[some // len(log.sets)], -np.inf
            ).argmax(axis=1)
            for some in np.array_split(distinct, len(distinct) // _ROWS_AT_ONCE + 1)
        ]
        return np.concatenate(best)[inverse]


def shape_of(log: Log, attributes: tuple[str, ...]) -> list[int]:
    return [len(log.context[name].labels) for name in attributes]


def audiences_of(log: Log, attributes: tuple[str, ...]) -> Ints:
    audiences = np.zeros(len(log), np.int64)
    for name, size in zip(attributes, shape_of(log, attributes), strict=True):
        audiences = audiences * size + log.context[name].values
    return audiences


def learn(log: Log) -> tuple[Rule, Rule]:
    """The best rule that ignores audiences, and the best of all, which may be the same."""
    rewards = log.rewards - min(log.rewards.min(), 0)
    # On this scale a sum of amounts varies as a count does.
    rewards = rewards * rewards.sum() / ((rewards @ rewards) or 1)
    exposures = _exposures(log, rewards)

    def rule(attributes: tuple[str, ...]) -> Rule:
        groups, count = audiences_of(log, attributes), int(np.prod(shape_of(log, attributes)))
        won, exposed = (_by_cell(log, groups, count, each) for each in (rewards, exposures))
        return Rule(attributes, *_scores(won, exposed, has_tastes=bool(attributes)))

    for_all = rule(())
    singles = sorted(map(rule, _affordable(log, list(log.context), 1)), key=lambda r: -r.evidence)
    likeliest = [each.attributes[0] for each in singles[:_MOST_PAIRED]]
    rules = [for_all, *singles, *map(rule, _affordable(log, likeliest, 2))]
    return for_all, max(rules, key=lambda r: r.evidence - _LEAST_LOG_EVIDENCE * len(r.attributes))


def _affordable(log: Log, names: list[str], count: int) -> Iterator[tuple[str, ...]]:
    for attributes in combinations([name for name in log.context if name in names], count):
        if np.prod(shape_of(log, attributes)) * len(log.names) <= _MOST_CELLS:
            yield attributes


def _exposures(log: Log, rewards: Floats) -> Floats:
    """Each row's base rate, so that an ad gets no credit for its placement or its slot."""
    distinct, groups = np.unique(log.slots * len(log.sets) + log.eligible, return_inverse=True)
    if len(distinct) * len(log.names) > _MOST_CELLS:
        return np.ones(len(log))
    won, shown = (_by_cell(log, groups, len(distinct), each) for each in (rewards, None))
    return _base_and_quality(won, shown)[0][groups]


def _by_cell(log: Log, groups: Ints, count: int, values: Floats | None) -> Floats:
    ads = len(log.names)
    return (
        np.bincount(groups * ads + log.arms, values, count * ads).reshape(count, ads).astype(float)
    )


def _base_and_quality(won: Floats, exposed: Floats) -> tuple[Floats, Floats]:
    """By iterative proportional fitting. What has little evidence stays near the average."""
    average, quality = (won.sum() or 1) / exposed.sum(), np.ones(won.shape[1])
    for _ in range(_ROUNDS):
        base = (won.sum(axis=1) + _PRIOR_REWARDS) / (exposed @ quality + _PRIOR_REWARDS / average)
        quality = (won.sum(axis=0) + _PRIOR_REWARDS) / (base @ exposed + _PRIOR_REWARDS)
    return base, quality


def _scores(won: Floats, exposed: Floats, has_tastes: bool) -> tuple[Floats, float]:
    """And the logarithm of how much likelier the tastes make the log."""
    base, quality = _base_and_quality(won, exposed)
    if not has_tastes:
        return quality[None], 0
    expected = exposed * np.outer(base, quality)
    seen, due = won[exposed > 0], expected[exposed > 0]
    without_tastes = _log_determinant(expected)

    def evidence(k: float) -> float:
        with_tastes = gammaln(k + seen) - gammaln(k) + k * np.log(k) - (k + seen) * np.log(k + due)
        # Base rates and qualities were fitted to these same counts, which hides some of the tastes.
        hidden = without_tastes - _log_determinant(expected * k / (expected + k))
        return float((with_tastes + due).sum()) + hidden / 2

    found, strength = max((evidence(each), each) for each in _PRIOR_STRENGTHS)
    return quality * (won + strength) / (expected + strength), found


def _log_determinant(information: Floats) -> float:
    """Of the information on base rates and qualities, as in restricted maximum likelihood."""
    tall = information if information.shape[0] >= information.shape[1] else information.T
    rows, columns = (tall.sum(axis=axis) + _PRIOR_REWARDS for axis in (1, 0))
    schur_complement = np.diag(columns) - (tall.T / rows) @ tall
    return float(np.log(rows).sum() + np.linalg.slogdet(schur_complement)[1])
