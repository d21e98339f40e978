"""The default policy: one model of delays, tides, changes, eligibility and audiences.

docs/adaptive-model.md has the model on a page.
"""

from collections.abc import Sequence

import numpy as np

from worker.core.chances import Chances, Fit, Scope, even_split
from worker.core.context import Viewer
from worker.core.table import Mask
from worker.core.tally import Tally
from worker.model.condensing import condensed
from worker.model.goal import as_clicks
from worker.model.levels import Levels
from worker.model.positions import in_one_position, measure_positions
from worker.policies import thompson
from worker.policies.adaptive.audiences import Audiences
from worker.policies.adaptive.by_viewer import ByViewer
from worker.policies.adaptive.exploration import Exploration
from worker.policies.adaptive.model import Qualities

# Split evenly whatever the evidence says, so that no ad is shut out for good.
_EVEN_SHARE = 0.001


def fit(tally: Tally, scope: Scope) -> Fit:
    qualities, levels, is_unpriced = _read(tally, scope)
    arms = qualities.modelled
    if levels and levels.factors:
        # The evidence seeds the draws, so that each new fit has others, and a seeded run repeats.
        rng = np.random.default_rng(int(levels.arm_shows @ (arms + 1) + levels.arm_clicks.sum()))
        audiences, columns = Audiences(levels, scope), arms.searchsorted(scope.active)
        qualities.reweigh(audiences.hindsight()[columns])
        return _with_even_share(
            ByViewer(Exploration(qualities, is_unpriced), audiences, columns, rng)
        )
    beliefs = Exploration(qualities, is_unpriced).beliefs()
    return _with_even_share(lambda eligible, _viewers: Chances(beliefs.chance_of_best(eligible)))


def _read(tally: Tally, scope: Scope) -> tuple[Qualities, Levels | None, Mask]:
    """All that the rest of a fit needs. The tables that are made on the way can then be freed."""
    view = as_clicks(tally, scope.goal)
    worth = measure_positions(tally.timeline, tally.timeline_pieces).worth
    tally = condensed(in_one_position(view.tally, worth))
    qualities = Qualities(tally, scope.active)
    scope.rest()
    has_pairs = len(tally.pairs) or tally.pairs_pieces
    levels = Levels(tally, qualities.modelled, scope.attributes) if has_pairs else None
    return qualities, levels, view.is_unpriced[scope.active]


def stand_in(tally: Tally, scope: Scope) -> Fit:
    return _with_even_share(thompson.fit(tally, scope)) if scope.goal == "clicks" else even_split


def _with_even_share(best: Fit) -> Fit:
    def chances(eligible: Mask, viewers: Sequence[Viewer]) -> Chances:
        probabilities, weights = best(eligible, viewers)
        even = _EVEN_SHARE * even_split(eligible).probabilities
        return Chances((1 - _EVEN_SHARE) * probabilities + even, weights)

    return chances
