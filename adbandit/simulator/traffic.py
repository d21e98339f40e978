"""From a scenario and a seed to impressions. No policy affects them, so all meet the same ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from adbandit.simulator.audience import Attributes, Crowd
from adbandit.simulator.population import Population
from adbandit.simulator.scenario import Scenario
from adbandit.simulator.viewers import Segment
from worker.core.table import Floats, Ints, Mask


class Tick(NamedTuple):
    """Its tables have a column per ad, and a row per impression or one row for all of them."""

    times: Ints
    """Of each impression, in milliseconds since the start of the run."""
    running: Mask
    """The ads that are within their flights."""
    eligible: Mask
    rates: Floats
    """The true click rates in a position that is worth 1, which no policy may read."""
    segments: list[str | None]
    context: Attributes
    users: Sequence[str | None] = ()
    slots: int = 1


def traffic(scenario: Scenario, rng: np.random.Generator) -> Iterator[Tick]:
    names, slots, audience = scenario.names, len(scenario.slots), Crowd(scenario, rng)
    ad_rates = _ad_rates(scenario, audience.ad_factors, rng)
    caps = np.array([ad.capped for ad in scenario.ads])
    segments = scenario.segments or [Segment(name="everyone", hidden=True)]
    labels = np.array([None if segment.hidden else segment.name for segment in segments], object)
    shares = np.array([segment.share for segment in segments])
    factors = np.array([[s.factor * s.factors.get(name, 1) for name in names] for s in segments])
    allowed = np.array([np.isin(names, segment.eligible_arms or names) for segment in segments])
    population = scenario.users and Population(scenario.users, len(names), audience, rng)

    for number, running in enumerate(scenario.running()):
        bots = [bot for bot in scenario.bots if bot.at_tick == number]
        count = scenario.impressions_per_tick + sum(bot.impressions for bot in bots)
        times = (number + np.sort(rng.random(count))) * scenario.tick_seconds * 1000
        if len(segments) > 1:
            rows = rng.choice(len(segments), count, p=shares / shares.sum())
            told = labels[rows].tolist()
        else:
            rows, told = np.zeros(1, np.int64), labels.tolist() * count
        viewers = audience.viewers(count)
        users, viewers, own_factors = (
            population.visitors(count, viewers) if population else ([], viewers, 1)
        )
        rates = ad_rates[number] * factors[rows] * (audience.factors(viewers) * own_factors)
        rates = np.minimum(rates, 1)
        eligible = allowed[rows] & running
        if caps.any():
            eligible = eligible & (rng.random((count, len(names))) >= caps)
        if bots:
            rates, eligible = (np.resize(table, (count, len(names))) for table in (rates, eligible))
            targets = np.repeat([names.index(b.arm) for b in bots], [b.impressions for b in bots])
            theirs = rng.choice(count, len(targets), replace=False)
            rates[theirs], eligible[theirs] = 1, targets[:, None] == np.arange(len(names))
        yield Tick(times.astype(np.int64), running, eligible, rates, told, viewers, users, slots)


def _ad_rates(scenario: Scenario, ad_factors: Floats, rng: np.random.Generator) -> Floats:
    """Ticks × ads, before the viewer is known."""
    rates, ages = np.tile([ad.rate for ad in scenario.ads], (scenario.ticks, 1)), scenario.ages()
    for ad, own, age, factor in zip(scenario.ads, rates.T, ages.T, ad_factors, strict=True):
        for change in sorted(ad.changes, key=lambda change: change.at_tick):
            own[change.at_tick :] = change.rate
        own *= factor
        if wear := ad.wear:
            ticks = wear.ticks * rng.lognormal(0, wear.spread)
            own *= wear.floor + (1 - wear.floor) * np.exp(-np.maximum(age, 0) / ticks)
        if ad.noise:
            # This mean of the logarithm makes the noise average 1.
            own *= rng.lognormal(-(ad.noise**2) / 2, ad.noise, scenario.ticks)
        own.clip(ad.min_rate, ad.max_rate, out=own)
    if tide := scenario.tide:
        phase = 2 * np.pi * np.arange(scenario.ticks) / tide.period_ticks
        rates *= 1 + tide.amplitude * np.sin(phase)[:, None]
    return rates
