"""One campaign, driven straight through the store with made-up records."""

import math
import uuid
from collections import Counter
from itertools import repeat, starmap

from schemas.campaign import Campaign
from worker.core import rules
from worker.core.context import Attributes
from worker.core.model import (
    NO_ARM,
    UNIT_WEIGHT,
    Feedback,
    Impression,
    Pick,
    Proposal,
    Watermarks,
    digest_of,
)
from worker.store.counting import Handle, Transaction, transact
from worker.store.decisions import forget_some
from worker.store.definitions import Definitions
from worker.store.folds import compact
from worker.store.keys import campaign_key
from worker.store.plans import read_pulses
from worker.store.presence import redis_now
from worker.store.states import read_states

ARMS = ["A", "B", "C"]


def attend(redis, pupil, idleness=math.inf):
    """One turn of a learner's."""
    [pupil.pulse] = read_pulses(redis, [(pupil.name, pupil.pulse)])
    return pupil.attend(idleness)


class Given(Transaction):
    """Its rule is given after it is made."""

    rule = None


class Bench:
    def __init__(self, connection, **terms):
        self.redis = connection
        self.campaign = Campaign(name=uuid.uuid4().hex, generation=1, arms=ARMS, starts={}, **terms)
        Definitions(connection).save(self.campaign, None, from_nothing=True)
        self.handle = self.another_worker()
        self._offsets = Counter()

    def another_worker(self):
        return Handle(self.redis.namespace, self.campaign)

    def now(self):
        return redis_now(self.redis)

    def key(self, part):
        return campaign_key(self.redis.namespace, self.campaign.name, part)

    def _next_offset(self, topic, partition):
        self._offsets[topic, partition] += 1
        return self._offsets[topic, partition] + 2**40

    def impression(
        self,
        id_,
        arm=0,
        at=None,
        partition=0,
        holdout=False,
        segment=None,
        context=None,
        rival=NO_ARM,
        weight=UNIT_WEIGHT,
        cohort=0,
        later_slots=(),
    ):
        """With what is proposed for it."""
        at, offset = at or self.now(), self._next_offset("impressions", partition)
        picks = Pick(arm, 0.5, rival, weight), *starmap(Pick, later_slots)
        asked = Impression(id_, digest_of(id_), partition, offset, at, at, slots=len(picks))
        picks = tuple(pick for pick in picks if pick.arm != NO_ARM)
        viewer = Attributes(self.campaign.context).viewer(segment, context)
        return asked, Proposal(viewer, None, len(picks), holdout, cohort, picks=picks)

    def click(self, id_, kind="click", at=None, happened=None, partition=0, **more):
        at, offset = at or self.now(), self._next_offset("feedback", partition)
        return Feedback(digest_of(id_), partition, offset, at, kind, happened or at, at, **more)

    def deciding(self, *impressions, topic="impressions", handle=None):
        asked, proposals = zip(*impressions, strict=True)
        transaction = Given(handle or self.handle, topic, asked)
        transaction.script = "decide"
        transaction.rule = lambda memory, now: rules.decide(
            self.campaign, memory, asked, proposals, {}, repeat(now)
        )
        return transaction

    def counting(self, *records, handle=None):
        transaction = Given(handle or self.handle, "feedback", records)
        transaction.script = "feedback"
        transaction.rule = lambda memory, now: rules.take_feedback(memory, records, now)
        return transaction

    def run(self, transaction):
        [done] = transact(self.redis, iter([[transaction]]))
        return done

    def decide(self, *impressions, **options):
        """The decisions, or why there are none."""
        done = self.run(self.deciding(*impressions, **options))
        return done.update.answers if done.result == "applied" else done.result

    def feedback(self, *records, **options):
        """The outcomes, or why there are none."""
        done = self.run(self.counting(*records, **options))
        if done.result != "applied":
            return done.result
        counts = done.update.changes.counts
        return {label: n for (name, label), n in counts.items() if name == "outcome"}

    def forget(self, impressions, feedback):
        read_to = Watermarks(impressions, feedback)
        while forget_some(self.redis, [self.campaign], {}, read_to)[0].more_to_forget:
            pass

    def fold(self, state=None):
        compact(self.redis, self.campaign, state)

    def state(self):
        return read_states(self.redis, [self.campaign])[0]

    def totals(self, measure):
        return dict(+self.state().tally.totals[measure])
