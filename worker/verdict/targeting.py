"""Undoing the policy's targeting, so that each ad's quality is its rate among all viewers.

The policy logs a weight with each show, on what it knew then. It needs only the product of quality
and weight to be right. A ranking needs the qualities themselves, so the weights are scaled anew.
"""

from collections import Counter
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from schemas.campaign import SEGMENT, PolicyName
from worker.core.model import UNIT_WEIGHT
from worker.core.table import Floats, Ints, Mask, Table
from worker.core.tally import Tally
from worker.model.evidence import Evidence
from worker.model.tastes import Tastes
from worker.verdict.exact_fit import MADE_UP_CLICKS, ExactFit

_LOWEST_WEIGHT = 0.01
# Drift is sought in these last parts of the targeted shows, so that a recent one is not diluted.
_RECENT_PARTS = (1 / 4, 1 / 16)
# An ad's recent weights start from this many shows at its usual weight, since few tell little.
_SHOWS_MADE_UP = 50
# In logarithms. Weights move by the first while the policy learns, which does no harm. With more
# doubt than the second about an ad, the holdout alone tells more.
_USUAL_DRIFT, _MOST_DRIFT = 0.1, 0.2
# In standard deviations. It is high because every ad and level is tested, at every look.
_PROOF = 5

Obstacle = Literal["entangled", "drifted"]


class Untargeted(NamedTuple):
    rows: Table
    variances: Floats
    """What the new weights add to each arm's log rate."""
    obstacle: Obstacle | None = None
    """Why the targeting could not be undone. The targeted rows are then left out."""
    is_unchecked: bool = False
    """The viewers or their attributes changed, and there is no holdout to check the weights by."""


def targeted_periods(tally: Tally, policy: PolicyName) -> Ints:
    """The starts of those in which the policy may have chosen by the viewer."""
    rows = tally.timeline
    targeted = rows["extra_weight"] != 0
    if policy == "adaptive" and tally.values.of(SEGMENT):
        # Version 0.1.0 chose by segment, and counted neither weights nor restrictions.
        since = rows["second"][targeted | (rows["restricted"] > 0)]
        targeted |= rows["second"] < since.min(initial=tally.folded_at + 1)
    return np.unique(rows["second"][targeted])


def untargeted(tally: Tally, rows: Table, periods: Ints, tastes: Tastes) -> Untargeted:
    """The rows with new weights."""
    scales, variances = np.ones(len(tally.arms)), np.zeros(len(tally.arms))
    if not tastes.fits:
        return Untargeted(rows.where(~_is_in(rows, periods)), variances, "entangled")
    in_waves = _came_in_waves(tally.timeline, _is_in(tally.timeline, periods), tastes)
    scales[tastes.arms], doubt = _scales(tally, periods, tastes, in_waves)
    drift = _drift(rows.where(_is_in(rows, periods)), scales)[tastes.arms]
    drift = doubt + (drift if in_waves else (drift - _USUAL_DRIFT).clip(0))
    if drift.max() > _MOST_DRIFT and _has_a_holdout(rows):
        return Untargeted(rows.where(~_is_in(rows, periods)), variances, "drifted")
    variances[tastes.arms] = tastes.variances + drift**2
    if rows["restricted"].any():
        excess = _excess(tally, rows, _scaled(rows, periods, scales), tastes)
        scales[tastes.arms] *= np.exp(excess)
        variances[tastes.arms] += (excess / 2) ** 2
    scaled = _scaled(rows, periods, scales)
    # Points are divided by weights, and must not pass for more clicks, or fewer, than they came of.
    in_clicks = (_unweighted(rows)["wins"].sum() + 1) / (scaled["wins"].sum() + 1)
    is_unchecked = (in_waves or tastes.has_retired_levels) and not _has_a_holdout(rows)
    return Untargeted(
        scaled.replace(wins=scaled["wins"] * in_clicks), variances, None, is_unchecked
    )


def _scales(tally: Tally, periods: Ints, tastes: Tastes, in_waves: bool) -> tuple[Floats, Floats]:
    """What gives each ad's logged weights the mean that the regression now finds.

    If viewers came in waves, the regression may take a change with time for a taste. The logged
    weights are then kept, and the second result is how far each log rate may be out for that.
    """
    rows = tally.timeline

    def per_arm(values: Floats | Ints) -> Floats:
        return np.bincount(rows["arm"], values, len(tally.arms))[tastes.arms].astype(float)

    targeted, shown = _is_in(rows, periods), rows["shown"]
    logged = (per_arm(rows.weighted_shows() * targeted) + 1) / (per_arm(shown * targeted) + 1)
    # An open show that was not targeted went to an average viewer. The rest explain the mean.
    average, total = per_arm(shown * (~targeted & (rows["restricted"] == 0))), per_arm(shown)
    found = (tastes.own_weights * total - average + 1) / (total - average + 1)
    scales = np.maximum(found, _LOWEST_WEIGHT) / logged
    if not in_waves:
        return scales, np.zeros(len(scales))
    # A scale that rests on few shows can be wild, even where neither side sees any targeting.
    seen = _off_centre(logged, total) + _off_centre(tastes.own_weights, total)
    return np.ones(len(scales)), np.minimum(_off_centre(scales, total), seen)


def _off_centre(factors: Floats, shows: Floats) -> Floats:
    """In logarithms. A factor that all ads share favours none."""
    distances: Floats = abs(np.log(factors) - np.average(np.log(factors), weights=shows))
    return distances


def _came_in_waves(rows: Table, targeted: Mask, tastes: Tastes) -> bool:
    """Whether an ad has fewer shows of some level than a steady mix of viewers would force on it.

    An ad with 90% of a period's shows must have had at least 15% of them from a value that has 25%
    of the viewers. And an open show that was not targeted went to an average viewer.
    """
    is_modelled = np.isin(rows["arm"], tastes.arms)
    rows, is_free = rows.where(is_modelled), (targeted | (rows["restricted"] > 0))[is_modelled]
    period, count = np.unique(rows["second"], return_inverse=True)[1], len(tastes.arms)
    arm, shown = tastes.arms.searchsorted(rows["arm"]), rows["shown"]
    own = np.bincount(period * count + arm, shown, (period.max() + 1) * count).reshape(-1, count)
    others = own.sum(axis=1, keepdims=True) - own
    average = np.bincount(arm, shown * ~is_free, count)
    for level in tastes.level_shows.T:
        share = level.sum() / shown.sum()
        forced = (share * (own + others) - others).clip(0).sum(axis=0)
        least = np.maximum(forced, share * average)
        if (least - level > _PROOF * np.sqrt(least + 1)).any():
            return True
    return False


def _drift(targeted: Table, scales: Floats) -> Floats:
    """How far each arm's log rate may be out because its weights have moved with time.

    Values are counted for the campaign's lifetime. If some came only early or only late, as when
    the attributes are changed, a change in an ad passes for a taste, and goes into its weights.
    One scale for all periods is then wrong, and the counts cannot tell what would be right.
    """
    arm, shown, weights = targeted["arm"], targeted["shown"], targeted.weighted_shows()

    def per_arm(values: Floats | Ints) -> Floats:
        return np.bincount(arm, values, len(scales)).astype(float)

    drift, shows = np.zeros(len(scales)), per_arm(shown)
    if not shows.any():
        return drift
    usual = (per_arm(weights) + 1) / (shows + 1)
    rescaled = _off_centre(scales, shows)
    for part in _RECENT_PARTS:
        start = targeted["second"][shown.cumsum().searchsorted((1 - part) * shown.sum())]
        is_recent = targeted["second"] >= start
        recent = per_arm(shown * is_recent)
        mean = (per_arm(weights * is_recent) / usual + _SHOWS_MADE_UP) / (recent + _SHOWS_MADE_UP)
        common = np.average(np.log(mean), weights=recent)
        # A move that all ads share favours none within a period. It can only mislead the scales.
        own = (np.log(mean) - common) * recent / (recent + _SHOWS_MADE_UP)
        drift = np.maximum(drift, np.hypot(own, np.minimum(abs(common), rescaled)))
    return drift


def _has_a_holdout(rows: Table) -> bool:
    """One that was ended long ago says nothing of the ads as they are now."""
    is_recent = rows["shown"].cumsum() >= (1 - min(_RECENT_PARTS)) * rows["shown"].sum()
    return bool(rows["holdout"][is_recent].any())


def _excess(tally: Tally, rows: Table, scaled: Table, tastes: Tastes) -> Floats:
    """How far each log quality lies beyond both of two simpler estimates.

    With eligibility, ads may have met only while the weights were still poor. One estimate uses no
    weights, and misses only targeting. The other is the regression's, and misses only what no
    attribute describes. A quality outside the two is an artefact.
    """
    arms = tastes.arms
    shown, clicks = (
        np.bincount(rows["arm"], rows[name], len(tally.arms))[arms] + MADE_UP_CLICKS
        for name in ("shown", "clicks")
    )
    weighted, unweighted = (
        ExactFit(Evidence.of(replace(tally, timeline=each, counts=Counter()), arms)).qualities
        for each in (scaled, _unweighted(rows))
    )
    logs = np.log([weighted, unweighted, clicks / shown / tastes.own_weights])
    logs -= logs[:, [clicks.argmax()]]
    excess: Floats = logs[0] - np.median(logs, axis=0)
    return excess


def _unweighted(rows: Table) -> Table:
    """The rows of a show's duels follow its own, and their points were divided by its weight."""
    own = np.maximum.accumulate(np.where(rows["shown"] > 0, np.arange(len(rows)), 0))
    weights = rows.weighted_shows() / np.maximum(rows["shown"], 1)
    return rows.without("extra_weight").replace(wins=rows["wins"] * weights[own])


def _scaled(rows: Table, periods: Ints, scales: Floats) -> Table:
    scale = np.where(_is_in(rows, periods), scales[rows["arm"]], 1)
    extra = UNIT_WEIGHT * (rows.weighted_shows() * scale - rows["shown"])
    return rows.replace(extra_weight=np.rint(extra), wins=rows["wins"] / scale)


def _is_in(rows: Table, periods: Ints) -> Mask:
    """The holdout is never targeted."""
    is_in: Mask = np.isin(rows["second"], periods, kind="sort") & (rows["holdout"] == 0)
    return is_in
