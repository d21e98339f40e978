"""From sums of shows and clicks to what they say about each ad's rate today.

Throughout, exposure is shows, each counted by the share of its clicks that should be in by now.
"""

from functools import partial

import numpy as np

from worker.core.periods import period_lengths
from worker.core.table import Floats, Ints
from worker.core.tally import Tally
from worker.policies.adaptive.change import Prior, Splits
from worker.policies.adaptive.delay import share_arrived
from worker.policies.adaptive.segments import Tastes
from worker.policies.adaptive.tide import Tide, fit_tide
from worker.policies.beliefs import Beliefs

# A new ad starts as if it had this many clicks, at this many times the typical ad's rate.
_PRIOR_CLICKS = 1.0
_OPTIMISM = 2.0
# Thompson sampling explores more than is worthwhile, so each click and show is counted up to this
# many times. With few clicks they count once, or the wrong ad would now and then be locked in.
_SHARPEST = 2.5
_CLICKS_FOR_HALF_SHARPNESS = 20.0
# In the typical rate, an ad with this many clicks has each of them count half.
_CLICKS_FOR_HALF_WEIGHT = 20
_MOST_CHANGES = 6
# Even instant clicks on a one-second period keep arriving until this long after it starts.
_SETTLING_SECONDS = 2
# Paused ads still tell of the tide, of tastes and of the typical rate. This many tell enough.
_MOST_PAUSED = 32


class Model:
    def __init__(self, tally: Tally, active: Ints) -> None:
        """`active` are the numbers of the arms to hold beliefs about."""
        rows = tally.timeline
        starts, sizes = rows.periods()
        period = np.arange(len(starts)).repeat(sizes)
        arm, segment, clicks = rows["arm"], rows["segment"], rows["clicks"].astype(float)
        # A show whose click has arrived counts in full, however young it is.
        exposure = np.maximum(rows["shown"] * _arrived(tally, starts, sizes).repeat(sizes), clicks)

        modelled = _modelled_arms(tally, active)
        arms, self._active = len(modelled), modelled.searchsorted(active)
        if arms < len(tally.arms):
            column = np.full(len(tally.arms), -1)
            column[modelled] = np.arange(arms)
            kept = np.flatnonzero(column[arm] >= 0)
            arm, segment, period = column[arm[kept]], segment[kept], period[kept]
            exposure, clicks = exposure[kept], clicks[kept]

        def table(cells: Ints, length: int, values: Floats) -> Floats:
            sums = np.bincount(cells, values, max(length, 1) * arms)
            return sums.astype(float, copy=False).reshape(-1, arms)

        segments = int(segment.max(initial=0)) + 1
        period_cell, segment_cell = period * arms + arm, segment * arms + arm
        by_period = partial(table, period_cell, len(starts))
        by_segment = partial(table, segment_cell, segments)

        like_for_like = exposure
        if segmented := segments > 1:
            # Otherwise a shift in the mix of segments would look like a change in the ads.
            segment_clicks = by_segment(clicks)
            tastes = Tastes(by_segment(exposure), segment_clicks)
            like_for_like = exposure * tastes.multipliers.take(segment_cell)
        period_exposure, period_clicks = by_period(like_for_like), by_period(clicks)
        # A delay under a second counts as none, so the newest shows would look like a change.
        settled = int(starts.searchsorted(tally.read_to / 1000 - _SETTLING_SECONDS, side="right"))
        tide, splits, valid_from = _drop_outdated(period_exposure, period_clicks, max(settled, 1))

        self._clicks = period_clicks.sum(axis=0)
        self._exposure = tide.levels @ period_exposure
        # The leader has most of the traffic, so a plain mean would just be its rate.
        weights = 1 / (1 + self._clicks / _CLICKS_FOR_HALF_WEIGHT)
        typical_rate = (weights @ self._clicks + 1) / (weights @ self._exposure + 2)
        self._prior = Prior(_PRIOR_CLICKS, _PRIOR_CLICKS / min(_OPTIMISM * typical_rate, 0.5))
        unseen = splits.unseen_change(self._prior, valid_from[valid_from > 0].tolist())
        self._doubts = [doubt for doubt in (splits.suspected_fall(), unseen) if doubt]
        self._tastes = None
        if segmented:
            valid = np.arange(len(starts))[:, None] >= valid_from
            if valid_from.any():
                segment_clicks = by_segment(clicks * valid.take(period_cell))
            exposure *= (valid * tide.levels[:, None]).take(period_cell)
            self._tastes = Tastes(by_segment(exposure), segment_clicks)

    def beliefs(self, segment: int = 0, sharpened: bool = False) -> Beliefs:
        """Per active arm, a mixture of "it is as it was" and each doubt about that."""
        clicks, exposure = self._clicks + self._prior.clicks, self._exposure + self._prior.exposure
        campaign_rates = clicks / exposure
        if segment and self._tastes:
            clicks, exposure = self._tastes.evidence(segment, self._prior)
        taste = clicks / exposure / campaign_rates

        standing, parts = np.ones(len(clicks)), []
        for doubt in self._doubts:
            parts.append((standing * doubt.chance, doubt.clicks, doubt.exposure / taste))
            standing = standing * (1 - doubt.chance)
        mixture = np.array([*parts, (standing, clicks, exposure)]).take(self._active, axis=2)
        weights, hits, shows = mixture.swapaxes(0, 1)
        sharpness = 1 + sharpened * (_SHARPEST - 1) * hits / (hits + _CLICKS_FOR_HALF_SHARPNESS)
        return Beliefs(sharpness * hits, sharpness * np.maximum(shows - hits, 1), weights)


def _modelled_arms(tally: Tally, active: Ints) -> Ints:
    """In order: the active arms, and the paused ones that were shown last."""
    if len(tally.arms) <= len(active) + _MOST_PAUSED:
        return np.arange(len(tally.arms))
    last_shown = np.zeros(len(tally.arms), np.int64)
    np.maximum.at(last_shown, tally.timeline["arm"], tally.timeline["second"])
    last_shown[active] = np.iinfo(np.int64).max
    return np.sort(last_shown.argsort(kind="stable")[-len(active) - _MOST_PAUSED :])


def _drop_outdated(exposure: Floats, clicks: Floats, settled: int) -> tuple[Tide, Splits, Ints]:
    """Zero each arm's evidence from before its last proven change, and say which period that is.

    Only the first `settled` periods are searched, and split.
    """
    valid_from = np.zeros(clicks.shape[1], np.int64)
    for changes_left in reversed(range(_MOST_CHANGES + 1)):
        tide = fit_tide(exposure, clicks)
        splits = Splits(
            exposure[:settled], clicks[:settled], Tide(tide.levels[:settled], tide.qualities)
        )
        if not changes_left or not (change := splits.proven_change()):
            break
        period, arm = change
        exposure[:period, arm] = clicks[:period, arm] = 0
        valid_from[arm] = period
    return tide, splits, valid_from


def _arrived(tally: Tally, starts: Ints, sizes: Ints) -> Floats:
    """Per period, the share of its clicks that should be in by now. Every arm's shows count."""
    since_start = tally.read_to / 1000 - starts
    half_length = period_lengths(starts, tally.folded_at) / 2
    ages = np.where(since_start < 0, -1, np.maximum(since_start - half_length, 0))
    shown, clicks = tally.shown_and_clicks()
    shows_per_click = (shown.sum() + 2) / (clicks.sum() + 1)
    rates = (clicks + 1) / (shown + shows_per_click)
    rows = tally.timeline
    expected_clicks = np.add.reduceat(
        rows["shown"] * rates.take(rows["arm"]), sizes.cumsum() - sizes
    )
    return share_arrived(tally.delays, ages, expected_clicks)
