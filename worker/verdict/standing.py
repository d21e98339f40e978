"""Which ads are beaten, and whether that leaves a winner or a tie. Claims stand until reversed."""

import numpy as np

from worker.core.claims import Claims, Withdrawal
from worker.core.table import Ints
from worker.verdict.contest import Contest
from worker.verdict.ranking import Ranking


def contenders(claims: Claims, active: Ints) -> Ints:
    """The running ads that are not beaten."""
    return active[np.isin(active, list(claims.beaten_by), invert=True)]


def leader_of(ranking: Ranking, arms: Ints) -> int | None:
    """The one that is estimated to be best. It must have been compared, and have had a click."""
    arms = arms[ranking.compared[arms] & (ranking.clicks[arms] > 0)]
    return int(arms[ranking.pooled.values[arms].argmax()]) if len(arms) else None


def with_standing(before: Claims, contest: Contest, active: Ints, now: int) -> Claims:
    ranking, running = contest.ranking, set(active.tolist())
    beaten_by = {
        loser: other
        for loser, other in before.beaten_by.items()
        if other in running and not contest.is_reversed(loser, other)
    }
    claims = before.model_copy(update={"beaten_by": beaten_by})
    if (leader := leader_of(ranking, contenders(claims, active))) is not None:
        for loser in active[contest.beaten_by(leader)[active]].tolist():
            beaten_by.setdefault(loser, leader)

    left = contenders(claims, active)
    # An ad that runs alone has won nothing, but a winner stays one when the others are paused.
    has_won = len(left) == 1 and (len(active) > 1 or before.winner in running)
    winner, withdrawn = int(left[0]) if has_won else None, before.winner_withdrawn
    since = now if has_won else None
    if before.winner is not None and before.winner != winner:
        withdrawn = _withdrawal(before.winner, before, ranking, active, left, now)
    return claims.model_copy(
        update={
            "winner": winner,
            "winner_since": before.winner_since if winner == before.winner else since,
            "winner_withdrawn": None if withdrawn and withdrawn.arm == winner else withdrawn,
            "tie": left.tolist() if _is_tie(before, contest, left, leader) else [],
        }
    )


def _withdrawal(
    winner: int, before: Claims, ranking: Ranking, active: Ints, left: Ints, now: int
) -> Withdrawal:
    others = left[left != winner]
    if winner not in active or not len(others):
        return Withdrawal(winner, now)
    other = int(others[ranking.pooled.values[others].argmax()])
    return Withdrawal(winner, now, other, other in before.beaten_by or winner not in left)


def _is_tie(before: Claims, contest: Contest, left: Ints, leader: int | None) -> bool:
    if len(left) < 2:
        return False
    was_tied = set(left.tolist()) <= set(before.tie)
    if leader is None or not contest.ranking.compared[left].all():
        return was_tied
    return contest.are_tied(leader, left[left != leader], was_tied)
