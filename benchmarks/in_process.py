"""`Bandit`, as a program calls it: 10 ads, UUID ids and 5% clicks."""

import time
import uuid

from adbandit import Bandit
from benchmarks.load import CLICK_SHARE, Shape

START = 1_800_000_000


def rate(policy, batch, time_each, seconds=3):
    """Impressions per second of the time spent in `decide`."""
    bandit, decided, spent = Bandit(Shape().arms, policy=policy, seed=0), 0, 0.0
    every = round(1 / CLICK_SHARE)
    while spent < seconds:
        events = [{"impression_id": str(uuid.uuid4())} for _ in range(batch)]
        times = [START + number / 1000 for number in range(decided, decided + batch)]
        began = time.perf_counter()
        bandit.decide(events, at=times if time_each else times[0])
        spent += time.perf_counter() - began
        bandit.feedback(events[-decided % every :: every], at=times[-1])
        decided += batch
    return decided / spent


def report():
    for policy in ("adaptive", "thompson", "ucb"):
        cases = ((1000, False), (1000, True), (1, False))
        together, apart, single = (rate(policy, *case) for case in cases)
        print(
            f"{policy}: {together:,.0f}/s in batches of 1,000, {apart:,.0f}/s with a time for "
            f"each, {single:,.0f}/s one at a time"
        )
