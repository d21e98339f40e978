"""All that `evaluate` says of a log, as it is given in JSON. docs/evaluate.md lists the keys."""

from typing import Any

import numpy as np

from adbandit.evaluate import weights
from adbandit.evaluate.audiences import Rule, audiences_of, learn, shape_of
from adbandit.evaluate.estimate import PolicyValue, Weighted, best_estimate, estimate
from adbandit.evaluate.log import Log, settled
from adbandit.evaluate.rewards import Rewards
from adbandit.evaluate.wording import summary

Report = dict[str, Any]

_PERIODS = 5
_CHANGED_HOLDOUT = (
    "The holdout's share changed with time, so it cannot answer for the whole log. Evaluate a "
    "period in which it stayed the same: `adbandit export` takes --since and --until."
)


def evaluate(whole: Log, include_open: bool = False) -> Report:
    kept = settled(whole, include_open)
    log, rewards = kept.log, Rewards.of(kept.log)
    even_split = [weights.of_even_split(part, is_holdout) for part, is_holdout in _parts(log)]
    report = {
        "goal": log.goal,
        "rows": len(log),
        "rows_left_out": kept.left_out,
        "provisional": kept.is_provisional,
        "first_slots_only": bool(log.earlier_slots.any()),
        "logged": _logged(log, rewards)._asdict(),
        "even_split": best_estimate(even_split, rewards, cost=1)._asdict(),
        "arms": _each_ad(log.first_slots(), rewards),
        "best_per_audience": _best_per_audience(log.first_slots(), rewards),
        "notes": kept.notes + [_CHANGED_HOLDOUT] * _holdout_changed(log),
    }
    return {"summary": summary(report)} | report


def _parts(log: Log) -> list[tuple[Log, bool]]:
    """All rows, and the holdout if it can stand for them."""
    if log.holdout.all() or not log.holdout.any() or _holdout_changed(log):
        return [(log, False)]
    # An impression goes by its first slot, so that its slots stay together.
    return [(log, False), (log.where(log.holdout[np.arange(len(log)) - log.earlier_slots]), True)]


def _holdout_changed(log: Log) -> bool:
    """Rates move with time, so a holdout that ran for only part of the log is no sample of it."""
    periods = np.arange(len(log)) * _PERIODS // len(log)
    due = np.bincount(periods) * log.holdout.mean()
    gaps = np.abs(np.bincount(periods, log.holdout) - due)
    return bool((gaps > np.maximum(due / 3, 5 * np.sqrt(due))).any())


def _logged(log: Log, rewards: Rewards) -> PolicyValue:
    """The plain mean, which is known however few rows there are."""
    found = estimate(Weighted(np.ones(len(log)), log.rewards, len(log), 0), rewards)
    return found._replace(value=float(log.rewards.mean()), reason=None)


def _each_ad(log: Log, rewards: Rewards) -> list[Report]:
    options = zip(*(weights.of_each_ad(*part) for part in _parts(log)), strict=True)
    eligible, won = log.sums_where_eligible(), log.sums_where_eligible(log.rewards)
    choices = log.sums_where_eligible(log.choices)
    shown = np.bincount(log.arms, minlength=len(log.names))
    return [
        {
            "arm": name,
            **best_estimate(own, rewards, cost=choices[arm] / max(eligible[arm], 1))._asdict(),
            "shown": int(shown[arm]),
            "eligible_rows": int(eligible[arm]),
            "eligible_share": eligible[arm] / len(log),
            "logged": won[arm] / eligible[arm] if eligible[arm] else None,
        }
        for arm, (name, own) in enumerate(zip(log.names, options, strict=True))
    ]


def _best_per_audience(log: Log, rewards: Rewards) -> Report:
    # Rows of one time stay on one side, in case the file lists them by their outcome.
    middle = log.times[len(log) // 2]
    cuts = (int(log.times.searchsorted(middle, side)) for side in ("left", "right"))
    cut = min(cuts, key=lambda each: abs(each - len(log) / 2))
    if not 0 < cut < len(log):
        reason = "All rows have one time, so there is no earlier part to learn from."
        nothing: Report = {"logged": None, "best_for_all": None, "by": [], "choices": []}
        return (
            PolicyValue(None, None, None, 0, 0, reason=reason)._asdict()
            | nothing
            | {"learned_on": 0}
        )
    earlier, later = log.where(slice(cut)), log.where(slice(cut, None))
    for_all, rule = learn(earlier)

    def judged(rule: Rule) -> Report:
        options = [weights.of_choices(p, rule.choices(p), held) for p, held in _parts(later)]
        return best_estimate(options, rewards, cost=float(later.choices.mean()))._asdict()

    return judged(rule) | {
        "logged": _logged(later, rewards)._asdict(),
        "best_for_all": judged(for_all) | {"arm": _choices(later, for_all)[0]["arm"]},
        "by": list(rule.attributes),
        "choices": _choices(later, rule),
        "learned_on": len(earlier),
    }


def _choices(log: Log, rule: Rule) -> list[Report]:
    """The ad that each audience would get most often, from the largest audience down."""
    shape, ads = shape_of(log, rule.attributes), len(log.names)
    cells = audiences_of(log, rule.attributes) * ads + rule.choices(log)
    counts = np.bincount(cells, minlength=len(rule.scores) * ads).reshape(-1, ads)
    rows = counts.sum(axis=1)
    return [
        {
            "audience": {
                name: log.context[name].labels[value]
                for name, value in zip(rule.attributes, np.unravel_index(n, shape), strict=True)
            },
            "arm": log.names[counts[n].argmax()],
            "rows": int(rows[n]),
        }
        for n in np.argsort(-rows, kind="stable")[: np.count_nonzero(rows)]
    ]
