"""Campaigns with a past, played through `Bandit` and written straight into Redis."""

import random
import time

from adbandit import Bandit
from schemas.campaign import Campaign
from tests.support.aged import write_history
from worker.store.keys import campaign_key


def played(arms, rate_of, viewer=lambda n: {}, order=None, seconds=20, per_second=300, **terms):
    """It ended an hour ago. `rate_of` takes the ad, the impression and the second."""
    bandit, rng = Bandit(arms, seed=1, **{"policy": "uniform"} | terms), random.Random(1)
    # Periods are aligned to the clock, so another start would give other figures.
    start = (int(time.time()) - 3600) // 64 * 64
    for second in range(seconds):
        asked = [{"impression_id": f"{second}-{n}"} | viewer(n) for n in range(per_second)]
        feedback = []
        for impression, decision in zip(
            asked, bandit.decide(asked, at=start + second), strict=True
        ):
            for slot, arm in enumerate(decision.get("arms") or [decision["arm"]], start=1):
                if rng.random() < rate_of(arm, impression, second) / slot:
                    feedback.append(click := {"impression_id": impression["impression_id"]})
                    click["slot"] = slot
                    feedback += [click | {"type": "conversion", "value": order}] if order else []
        bandit.feedback(feedback, at=start + second)
    return bandit


def store(world, name, bandit, publish=False):
    """With `publish`, the campaign is on the campaigns topic too, as a worker needs."""
    terms = bandit._campaign.model_dump(exclude={"name", "generation", "starts"})
    if publish:
        world.create(name, **{key: terms[key] for key in ("arms", "policy")})
    else:
        campaign = Campaign(**terms, name=name, generation=1, starts={})
        world.definitions.save(campaign, None, from_nothing=True)
    state = bandit._store.state(1000 * int(time.time()))
    write_history(world.store, [name], state.as_last_written())
    ledger = campaign_key(world.settings.namespace, name, "ledger")
    world.store.command("HSET", ledger, "written_at", state.written_at)
