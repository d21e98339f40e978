"""Comparing ads on like traffic, when impressions differ in which ads are eligible.

Such an impression gets a second draw among the other eligible ads: the rival. If the shown ad is
clicked, it wins 1 − probability points against the rival. On any one impression, A is shown with B
as its rival with the chance p(A) · p(B) / (1 − p(A)), so A can expect p(A) · p(B) · rate(A) points
against B, and B can expect p(A) · p(B) · rate(B) against A. Their points are therefore in the ratio
of their rates, however keen the viewers were, and however the impressions were chosen.
"""

from worker.core.model import NO_ARM, UNIT_WEIGHT, Show

UNIT_POINTS = 1_000_000
"""A point, as the tally counts it."""
THE_FIELD = 0
"""As a table's `rival`: no ad in particular. Any other is an arm's number plus one."""

# Every pair of the first 64 ads is within this, and later ads that joined at about the same time.
_PAIR_LIMIT = 4096


def points_for(show: Show) -> int:
    """What a click on this show wins. It counts for less if the viewer was likely to click."""
    if show.rival in (NO_ARM, show.arm):
        return 0
    # These are the digits that the decision's record has, so that a recount gets the same points.
    probability = float(f"{show.probability:.7g}")
    return round(UNIT_POINTS * (1 - probability) * UNIT_WEIGHT / show.weight)


def is_kept_apart(arm: int, rival: int) -> bool:
    """Two thousand ads make too many pairs, so the others count as duels with the field."""
    return max(arm, rival) * abs(arm - rival) <= _PAIR_LIMIT
