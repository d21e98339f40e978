import numpy as np

from schemas.campaign import Campaign
from tests.support.tallies import tally_of
from worker.core.sampler import Sampler
from worker.core.state import State
from worker.pipeline.fits import Fits, Fitted


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def fitted(policy):
    campaign = Campaign(name="spring", generation=1, arms=["0", "1"], policy=policy)
    return Fitted(campaign, Sampler(campaign, np.random.default_rng(0)))


def test_a_stall_during_one_fit_does_not_hold_up_the_next():
    clock, clicks = Clock(), iter([[500, 0], [0, 500]])

    def read_slowly(*_):
        clock.now += 20
        return [State(tally_of([1000, 1000], next(clicks)))]

    fits, one = Fits(read_slowly, clock=clock), fitted("thompson")
    for best in (0, 1):
        fits.refresh([one])
        assert one.sampler.propose([b""], [None], [None]).arms == [best]
        clock.now += 1


def test_with_no_time_to_spare_only_old_fits_and_those_of_ucb_are_made_again():
    clock, read = Clock(), []

    def read_states(campaigns, parts):
        read.extend(campaign.policy for campaign in campaigns)
        return [State(tally_of([10, 10], [1, 2])) for _ in campaigns]

    fits, both = Fits(read_states, clock=clock), [fitted("thompson"), fitted("ucb")]
    for now, expected in ((0, {"thompson", "ucb"}), (29, {"ucb"}), (31, {"thompson", "ucb"})):
        clock.now, fits._credit = now, -10
        read.clear()
        fits.refresh(both)
        assert set(read) == expected
