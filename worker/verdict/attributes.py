"""Which attributes matter."""

from collections.abc import Iterator
from typing import NamedTuple

from scipy.special import chdtri

from worker.core.table import Floats
from worker.model.tastes import Tastes

# Every attribute is tested, at every look.
_RISK = 0.0002
# An effect is shrunk to about half where it rests on this many clicks, and so counts for half.
_CLICKS_FOR_HALF = 50
# Rates that differ by less than this, as a standard deviation, are not worth a mention.
_SMALLEST_SPREAD = 0.03


class AttributeEffect(NamedTuple):
    names: list[str]
    """One attribute, or two that matter together."""
    base_rate: bool
    """It changes the rate of all ads alike."""
    tastes: bool
    """It changes one ad's rate against another's."""


def that_matter(tastes: Tastes | None) -> Iterator[AttributeEffect]:
    if not tastes:
        return
    for names in tastes.spans:
        effects, due = tastes.current_effects(names)
        if effects.shape[1] < 2:
            continue
        base, own = _what_matters(effects, due + 1e-9)
        if base or own:
            yield AttributeEffect(list(names), base, own)


def _what_matters(effects: Floats, due: Floats) -> tuple[bool, bool]:
    """Both are arms × one attribute's levels. Squared effects times clicks are chi-squares."""
    per_level = due.sum(axis=0, keepdims=True)
    tastes = effects - (effects * due).sum(axis=0, keepdims=True) / per_level
    # An ad with nearly all of a level's clicks sets its mean effect, so has no taste to show.
    has_tastes = _is_proven(tastes, due, due * (1 - due / per_level))
    # Each ad is shown most where it is liked. So the more that tastes differ, the less one ad's
    # many clicks say of all ads.
    weights = due / (1 + due * has_tastes * effects.var(axis=0, ddof=len(due) > 1).mean())
    known = weights.sum(axis=0, keepdims=True)
    shared = (effects * weights).sum(axis=0, keepdims=True) / known
    return _is_proven(shared, known, known), has_tastes


def _is_proven(effects: Floats, due: Floats, information: Floats) -> bool:
    per_row = due.sum(axis=1, keepdims=True)
    centred = effects - (effects * due).sum(axis=1, keepdims=True) / per_row
    chi_square = (due * centred**2).sum()
    freedom = ((1 - due / per_row) * information / (due + _CLICKS_FOR_HALF)).sum()
    return bool(chi_square > max(chdtri(max(freedom, 1), _RISK), _SMALLEST_SPREAD**2 * due.sum()))
