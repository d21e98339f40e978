"""The part of a report that holds what the statistics conclude, with ads by name."""

import math
from typing import Any

from adbandit.report.analysis import Analysis
from adbandit.report.wording import in_words, withdrawal_in_words
from schemas.money import MILLIONTHS
from schemas.times import rfc3339
from worker.verdict.proof import is_settled, shows_needed


def conclusions(analysis: Analysis) -> dict[str, Any]:
    campaign, verdict, gains = analysis.campaign, analysis.verdict, analysis.gains
    claims, names, lift = gains.claims, campaign.arms, gains.lift
    per_unit = MILLIONTHS if campaign.goal == "revenue" else 1
    found: dict[str, Any] = {
        "winner": None if claims.winner is None else names[claims.winner],
        "winner_since": _time(claims.winner_since),
        "winner_withdrawn": None,
        "tie": [names[arm] for arm in claims.tie],
        "leader": None if verdict.leader is None else names[verdict.leader],
        "most_to_gain": gains.most_to_gain,
        "verdict": in_words(campaign, verdict),
        "proof": None,
        "is_young": verdict.is_young,
        "horizon_seconds": verdict.horizon,
        "judged_shown": int(verdict.judged["shown"].sum()),
        "lift": lift and {"value": lift.value, "low": lift.low, "high": lift.high},
        "lift_source": lift and ("holdout" if lift.is_from_holdout else "model"),
        "lift_obstacle": gains.no_range,
        "lift_withdrawn_at": _time(claims.lift_withdrawn_at),
        "gain": lift and lift.gain_at(lift.value) / per_unit,
        "gain_low": lift and lift.gain_at(lift.low) / per_unit,
    }
    if withdrawn := claims.winner_withdrawn:
        found["winner_withdrawn"] = {
            "arm": names[withdrawn.arm],
            "at": _time(withdrawn.at),
            "reason": withdrawal_in_words(campaign, withdrawn),
        }
    if campaign.prove:
        needed = shows_needed(verdict)
        found["proof"] = {
            "is_running": not is_settled(verdict),
            "cost": gains.cost and gains.cost / per_unit,
            "shows_needed": needed and math.ceil(needed),
        }
    return found


def _time(second: int | None) -> str | None:
    return None if second is None else rfc3339(1000 * second)
