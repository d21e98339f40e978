"""Bringing forgotten decisions back from the topics, for feedback that was a dead letter."""

from collections.abc import Collection, Mapping
from itertools import islice

from schemas.campaign import Campaign
from schemas.limits import CLOCK_SKEW_MS, grace_ms
from worker.core.model import Decision
from worker.core.tally import Tally
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout
from worker.replay.coverage import Retained, needed_from, whole_from
from worker.replay.join import Join, OnProgress
from worker.replay.recount import Recount
from worker.store import decisions
from worker.store.connection import Connection
from worker.store.scripts import MOST_IDS_PER_CALL
from worker.store.states import read_states

# Time enough to send the letters back. Forgetting goes on once feedback is read past it.
_REMEMBER_MS = 300_000


class Revival:
    """`wanted` has, per campaign, the digests that the letters name and when each first arrived."""

    def __init__(
        self,
        redis: Connection,
        admin: Admin,
        layout: Layout,
        campaigns: Collection[Campaign],
        wanted: Mapping[str, Mapping[bytes, int]],
    ) -> None:
        self._redis = redis
        self._admin = admin
        self._layout = layout
        self._campaigns = campaigns
        self._wanted = wanted
        self.found: dict[str, set[bytes]] = {}
        """Per campaign, the digests whose decisions are now in Redis. One in repair is left out."""

    def run(self, on_progress: OnProgress | None = None) -> None:
        admin, topics = self._admin, (self._layout.decisions, self._layout.feedback)
        since = min(
            min(self._wanted[c.name].values()) - c.window - grace_ms(c.window) - CLOCK_SKEW_MS
            for c in self._campaigns
        )
        digests = {digest for each in self._wanted.values() for digest in each}
        with Join(admin, self._layout, self._campaigns, only=digests) as join:
            starts = {topic.id: admin.offsets_at(topic, max(since, 0)) for topic in topics}
            join.read(starts, admin.readable_ends(*topics), on_progress)
            # Once nothing more is forgotten, the topics hold all feedback on what has been.
            ready = [c for c in self._campaigns if decisions.revive(self._redis, c, _REMEMBER_MS)]
            join.read(starts, admin.readable_ends(*topics))
            for campaign in ready:
                self._revive(join, campaign)

    def _revive(self, join: Join, campaign: Campaign) -> None:
        [state] = read_states(self._redis, [campaign], ["counts"])
        retained, needed = Retained(self._admin, self._layout), needed_from(self._layout, campaign)
        _, feedback_from = whole_from(self._admin, self._layout, retained, needed, state.now)
        recount = Recount(campaign, Tally(campaign.arms, state.tally.segments), state.now)
        found, stories = set[bytes](), join.stories(campaign.name)
        while some := list(islice(stories, MOST_IDS_PER_CALL)):
            forgotten: dict[bytes, Decision] = {}
            for story in some:
                last = recount.add(None, story.decisions, story.feedback).last
                if last and last.show.feedback_until > state.forgotten_through:
                    found.add(story.digest)
                # If earlier feedback has expired, the decision may have been clicked already.
                elif last and last.show.decided_at >= feedback_from:
                    forgotten[story.digest] = last
            if not decisions.revive(self._redis, campaign, _REMEMBER_MS, forgotten):
                return
            found.update(forgotten)
        self.found[campaign.name] = found

    def end(self) -> None:
        """The letters are on the topic, so forgetting need wait only until they are read."""
        for campaign in self._campaigns:
            decisions.revive(self._redis, campaign, CLOCK_SKEW_MS)
