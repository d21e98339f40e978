"""The setting `prove`: a policy's chances, mixed with an even split of the ads not yet beaten."""

from collections.abc import Sequence

import numpy as np

from schemas.campaign import Campaign
from worker.core.chances import Chances, Fit, Scope
from worker.core.context import Viewer
from worker.core.table import Mask
from worker.core.tally import Tally
from worker.verdict.proof import PROOF_SHARE, is_settled
from worker.verdict.verdict import Verdict

# A verdict takes longer than a fit, so it is kept until there are this many more events.
_NEWS_TO_JUDGE = 100


def with_proof(fit: Fit, campaign: Campaign, tally: Tally, scope: Scope) -> Fit:
    """The tally must be folded. It gets the claims of the verdict."""
    counted = sum(tally.totals[name].total() for name in ("shown", "clicks", "conversions"))
    if abs(counted - scope.hints.get("judged", -_NEWS_TO_JUDGE)) >= _NEWS_TO_JUDGE:
        verdict = Verdict.of(campaign, tally.without_removed())
        contends = np.isin(scope.active, verdict.contenders) & (not is_settled(verdict))
        tally.claims = verdict.claims
        scope.hints.update(judged=counted, proof=(contends, bool(verdict.fair.obstacle)))
    contends, must_ignore_viewers = scope.hints["proof"]

    def chances(eligible: Mask, viewers: Sequence[Viewer]) -> Chances:
        tested = eligible & contends
        count = tested.sum(axis=-1, keepdims=True)
        # Where the targeting cannot be undone, only shows that are not targeted compare ads.
        share = (count > 0) * (1 if must_ignore_viewers else PROOF_SHARE)
        probabilities, weights = fit(eligible, viewers)
        mixed = (1 - share) * probabilities + share * tested / np.maximum(count, 1)
        return Chances(mixed, None if must_ignore_viewers else weights)

    return chances if contends.any() else fit
