"""The default policy: one model of delays, tides, changes, eligibility and audiences.

docs/adaptive-model.md has the model on a page.
"""

import numpy as np

from worker.core.chances import Scope
from worker.core.plan import Draws, Plan
from worker.core.table import Mask
from worker.core.tally import Tally
from worker.model.condensing import condensed
from worker.model.goal import as_clicks
from worker.model.levels import Levels
from worker.model.positions import in_one_position, measure_positions
from worker.policies.adaptive.audiences import Audiences
from worker.policies.adaptive.exploration import Exploration
from worker.policies.adaptive.model import Qualities

_EVEN_SHARE = 0.001
_DRAWS = 64
# Each click counts this many times in the width of a draw of tastes, which get no bonus.
_SHARPNESS = 8.0


def fit(tally: Tally, scope: Scope) -> Plan:
    qualities, levels, is_unpriced = _read(tally, scope)
    if not (levels and levels.factors):
        return Plan(scope.active, Exploration(qualities, is_unpriced).beliefs(), _EVEN_SHARE)
    arms = qualities.modelled
    audiences, columns = Audiences(levels, scope), arms.searchsorted(scope.active)
    qualities.reweigh(audiences.hindsight()[columns])
    # The evidence seeds the draws, so that each new fit has others, and a seeded run repeats.
    rng = np.random.default_rng(int(levels.arm_shows @ (arms + 1) + levels.arm_clicks.sum()))
    rates = audiences.draw(rng, _DRAWS, _SHARPNESS)[columns]
    rates *= Exploration(qualities, is_unpriced).draw(rng, _DRAWS)[:, :, None]
    draws = Draws(
        audiences.index(),
        np.ascontiguousarray(rates.transpose(2, 1, 0)),
        np.ascontiguousarray(audiences.weights()[columns].T),
    )
    return Plan(scope.active, draws, _EVEN_SHARE)


def _read(tally: Tally, scope: Scope) -> tuple[Qualities, Levels | None, Mask]:
    """All that the rest of a fit needs. The tables that are made on the way can then be freed."""
    view = as_clicks(tally, scope.campaign.goal)
    worth = measure_positions(tally.timeline, tally.timeline_pieces).worth
    tally = condensed(in_one_position(view.tally, worth))
    qualities = Qualities(tally, scope.active)
    has_pairs = len(tally.pairs) or tally.pairs_pieces
    levels = Levels(tally, qualities.modelled, scope.attributes) if has_pairs else None
    return qualities, levels, view.is_unpriced[scope.active]
