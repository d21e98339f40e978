"""A sampler, driven with made-up impressions."""

import numpy as np

from worker.core.model import NO_ARM, Impression, Pick, digest_of
from worker.core.sampler import Sampler
from worker.policies import fit_policy


def impression(id_="", **fields):
    return Impression(id_, fields.pop("digest", digest_of(id_)), 0, 0, 0, 0, **fields)


def fitted_sampler(campaign, tally, now_ms=100_000):
    sampler = Sampler(campaign, np.random.default_rng(0))
    sampler.use(fit_policy(sampler.scope, tally, now_ms))
    return sampler


def first_picks(sampler, impressions):
    return [(each.picks or [Pick(NO_ARM, 0)])[0] for each in sampler.propose(impressions)]
