"""Finding in the topics the decisions that a retried dead letter needs, and Redis has forgotten."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from schemas.campaign import Campaign
from schemas.limits import CLOCK_SKEW_MS, grace_ms
from worker.core.model import Decision
from worker.core.tally import Tally
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout
from worker.replay.coverage import Retained, needed_from, unequal_periods, whole_from
from worker.replay.join import Join, OnProgress
from worker.replay.recount import Recount
from worker.store.connection import Connection
from worker.store.states import StoredState, read_states

Wanted = Mapping[str, Mapping[bytes, int]]
"""Per campaign, the digests that some feedback names, and when it first reached Kafka."""


@contextmanager
def looking_up(
    admin: Admin,
    layout: Layout,
    campaigns: Collection[Campaign],
    wanted: Wanted,
    on_progress: OnProgress | None = None,
) -> Iterator[Join]:
    """The stories of the wanted digests."""
    topics = layout.decisions, layout.feedback
    windows = {c.name: c.longest_window for c in campaigns}
    since = min(min(wanted[name].values()) - ms - grace_ms(ms) for name, ms in windows.items())
    digests = {digest for each in wanted.values() for digest in each}
    with Join(admin, layout, campaigns, only=digests) as join:
        starts = {t.id: admin.offsets_at(t, max(since - CLOCK_SKEW_MS, 0)) for t in topics}
        join.read(starts, admin.readable_ends(*topics), on_progress)
        yield join


def as_counted(
    redis: Connection, join: Join, campaign: Campaign, state: StoredState
) -> Iterator[tuple[bytes, Decision]]:
    """Each story's last decision as of `state`, with just the feedback that it has counted."""
    admin, layout = join.admin, join.layout
    join.read(join.read_to, admin.readable_ends(layout.decisions, layout.feedback))
    needed = needed_from(layout, campaign)
    _, feedback_from = whole_from(admin, layout, Retained(admin, layout), needed, state.now)

    @cache
    def periods_with_losses() -> list[range]:
        """This takes the campaign's whole history, so it is done only for a decision in doubt."""
        [held] = read_states(redis, [campaign], ["totals", "counts", "timeline", "recent"])
        recount = _new_recount(campaign, held)
        # This leaves out the pairs, which are large and are not compared.
        recount.whole_since = held.now, held.now
        with Join(admin, layout, [campaign]) as whole:
            ends = admin.readable_ends(layout.decisions, layout.feedback)
            whole.read(Retained(admin, layout).earliest([needed]), ends)
            for _ in _recounted(whole, campaign, held, recount):
                pass
        return unequal_periods(held.tally, recount.tally())

    for digest, last in _recounted(join, campaign, state, _new_recount(campaign, state)):
        at = last.show.decided_at
        # If some of its feedback has expired, nobody can tell whether it was clicked already.
        is_in_doubt = at < feedback_from and state.has_forgotten(last)
        if not (is_in_doubt and any(at in period for period in periods_with_losses())):
            yield digest, last


def _new_recount(campaign: Campaign, state: StoredState) -> Recount:
    return Recount(campaign, Tally(campaign.arms, state.tally.values), state.now)


def _recounted(
    join: Join, campaign: Campaign, state: StoredState, recount: Recount
) -> Iterator[tuple[bytes, Decision]]:
    applied = state.applied[join.layout.feedback.id]
    for digest, decisions, feedback in join.stories(campaign.name):
        counted = [each for each in feedback if each.offset <= applied.get(each.partition, -1)]
        made = [each for each in decisions if each.decision.show.decided_at <= state.written_at]
        if last := recount.add(None, made, counted).last:
            yield digest, last
