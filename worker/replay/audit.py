"""Recounting a campaign from the topics and comparing with Redis, while workers go on."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from schemas.campaign import Campaign, offset_in
from schemas.errors import UnavailableError
from schemas.values import rfc3339
from worker.core.tally import Tally
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout, find_layout
from worker.replay.compare import Difference, compare
from worker.replay.coverage import Coverage, Retained, needed_from, whole_from
from worker.replay.join import Join, OnProgress, Published
from worker.replay.recount import Recount
from worker.replay.totals import Totals
from worker.store.connection import Connection
from worker.store.decisions import recall
from worker.store.definitions import Definitions
from worker.store.draft import read_repairs
from worker.store.presence import redis_now
from worker.store.scripts import MOST_IDS_PER_CALL
from worker.store.states import StoredState, read_states

_PATIENCE_SECONDS = 30
_EXAMPLES = 20


class Contradiction(NamedTuple):
    impression_id: str
    overruled_arm: str | None
    partition: int
    offset: int


@dataclass
class Audit:
    campaign: str
    covered_from: str | None = None
    """Set if Kafka no longer has the start: only shows from this time on were recounted."""
    totals: Totals = field(default_factory=Totals)
    differences: list[Difference] = field(default_factory=list)
    contradictions: int = 0
    contradiction_examples: list[Contradiction] = field(default_factory=list)


def audit(
    redis: Connection, admin: Admin, newest: Campaign, on_progress: OnProgress | None = None
) -> Audit:
    layout, report = find_layout(admin), Audit(newest.name)
    _wait_until_repaired(redis, admin, newest.name)
    # Whatever was published or committed before the state is read must be in it.
    due = admin.ends(layout.decisions) | admin.committed(layout.feedback)
    fences = read_repairs(redis, [newest.name])
    campaign, state = _read_state(redis, newest, report)
    fences += read_repairs(redis, [newest.name])
    was_fenced = any(status.fence is not None for status in fences)
    applied = state.applied[layout.impressions.id]
    all_published = _wait_until_published(admin, layout, applied)
    for partition, offset in state.applied[layout.feedback.id].items():
        due[layout.feedback.id][partition] = max(due[layout.feedback.id][partition], offset + 1)

    def is_in_state(published: Published) -> bool:
        decided_at, partition, offset = published.decision.identity
        was_applied = offset <= applied.get(partition, -1) and decided_at <= state.now
        return was_applied or published.offset < due[layout.decisions.id][published.partition]

    needed = needed_from(layout, campaign)
    ends = admin.ends(layout.decisions) | {layout.feedback.id: due[layout.feedback.id]}
    recount = Recount(campaign, Tally(campaign.arms, state.tally.values), state.now)
    with Join(admin, layout, [campaign]) as join:
        join.read(Retained(admin, layout).earliest([needed]), ends, on_progress)
        if join.undecoded:
            raise join.undecoded
        # What Kafka has is asked again, since records may have expired while it was read.
        whole_since = whole_from(admin, layout, Retained(admin, layout), needed, state.now)
        recount.whole_since, coverage = whole_since, Coverage(whole_since)
        _recount(join, recount, is_in_state, coverage, report)
        report.differences += _missing_decisions(redis, join, campaign)

    tally, covered_from = recount.tally(), coverage.covered_from
    report.totals = Totals.of_tally(campaign, tally)
    if any(whole_since):
        report.covered_from = rfc3339(covered_from)
    from_second = covered_from // 1000 + 1 if any(whole_since) else 0
    report.differences += compare(state.tally, tally, from_second)
    if report.differences and was_fenced:
        raise UnavailableError(f"a repair of {newest.name!r} began meanwhile: audit it again")
    if report.differences and not all_published:
        raise UnavailableError(
            "Redis holds decisions that may not be published yet: start a worker, and audit again"
        )
    return report


def _wait_until_repaired(redis: Connection, admin: Admin, name: str) -> None:
    """Workers pass a fenced campaign's feedback over, so its counts lag until the repair ends."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (advice := read_repairs(redis, [name])[0].fence) is not None:
        if advice or time.monotonic() > deadline or not admin.members():
            raise UnavailableError(f"{name!r} awaits a repair: {advice or 'audit it afterwards'}")
        time.sleep(0.2)


def _read_state(redis: Connection, newest: Campaign, report: Audit) -> tuple[Campaign, StoredState]:
    """With the definition that it was counted under, since arms can be added at any time."""
    definitions = Definitions(redis)
    while True:
        stored = definitions.get(newest.name)
        in_step = (
            stored and stored.generation == newest.generation and stored.version >= newest.version
        )
        campaign = stored if stored and in_step else newest
        [state] = read_states(redis, [campaign])
        if definitions.get(newest.name) == stored:
            break
    if not stored or stored.version < newest.version:
        found = stored.revision if stored and stored.generation == newest.generation else 0
        report.differences.append(Difference("revision of the definition", found, newest.revision))
    return campaign, state


def _wait_until_published(admin: Admin, layout: Layout, applied: dict[int, int]) -> bool:
    topic, deadline = layout.impressions, time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        committed = admin.committed(topic)
        if all(offset_in(committed, topic.id, p) > n for p, n in applied.items()):
            return True
        if not admin.members():
            break
        time.sleep(0.2)
    return False


def _recount(
    join: Join,
    recount: Recount,
    is_in_state: Callable[[Published], bool],
    coverage: Coverage,
    report: Audit,
) -> None:
    for story in join.stories(report.campaign):
        ending = recount.add(None, filter(is_in_state, story.decisions), story.feedback)
        report.contradictions += len(ending.overruled)
        for d in ending.overruled[: _EXAMPLES - len(report.contradiction_examples)]:
            report.contradiction_examples.append(
                Contradiction(d.impression_id, d.arms[0][0], d.partition, d.offset)
            )
        if last := ending.last:
            join.keep(story.digest, last)
            coverage.note(last)


def _missing_decisions(redis: Connection, join: Join, campaign: Campaign) -> list[Difference]:
    kept, waiting, found = join.take_kept(), 0, 0
    while some := dict(islice(kept, MOST_IDS_PER_CALL)):
        remembered, now = recall(redis, campaign.name, list(some)), redis_now(redis)
        for decision, known in zip(some.values(), remembered, strict=True):
            if decision.needed_until > now:
                waiting += 1
                if known and known.identity == decision.identity:
                    found += [s.arm for s in known.shows] == [s.arm for s in decision.shows]
    return [Difference("decisions that wait for feedback", found, waiting)] * (found != waiting)
