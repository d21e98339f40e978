"""The setting `prove`: a policy's chances, mixed with an even split of the ads not yet beaten."""

import numpy as np
from msgspec.structs import replace

from worker.core.chances import Scope
from worker.core.plan import Plan
from worker.core.tally import Tally
from worker.verdict.proof import PROOF_SHARE, is_settled
from worker.verdict.verdict import Verdict

# A verdict takes longer than a fit, so it is kept until there are this many more events.
_NEWS_TO_JUDGE = 100


def with_proof(plan: Plan, tally: Tally, scope: Scope) -> Plan:
    """The tally must be folded. It gets the claims of the verdict."""
    counted = sum(tally.totals[name].total() for name in ("shown", "clicks", "conversions"))
    if abs(counted - scope.hints.get("judged", -_NEWS_TO_JUDGE)) >= _NEWS_TO_JUDGE:
        verdict = Verdict.of(scope.campaign, tally.without_removed())
        contends = np.isin(scope.active, verdict.contenders) & (not is_settled(verdict))
        tally.claims = verdict.claims
        # Where the targeting cannot be undone, only shows that are not targeted compare ads.
        share = 1 if verdict.fair.obstacle else PROOF_SHARE
        scope.hints.update(judged=counted, proof=(contends if contends.any() else None, share))
    contenders, share = scope.hints["proof"]
    return replace(plan, contenders=contenders, proof_share=share)
