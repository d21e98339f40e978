"""Recounting a campaign from the topics and comparing with Redis, while workers go on."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from schemas.campaign import Campaign, offset_in
from schemas.errors import UnavailableError
from schemas.limits import CLOCK_SKEW_MS, EARLY_FEEDBACK_MS
from schemas.times import rfc3339
from worker.core.table import CLICK_TOTALS, TOTALS
from worker.core.tally import Tally
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout, find_layout
from worker.replay.compare import Difference, compare
from worker.replay.coverage import (
    Coverage,
    Retained,
    needed_from,
    totals_by_period,
    unequal_periods,
    whole_from,
)
from worker.replay.join import Join, OnProgress, Published
from worker.replay.recount import Recount
from worker.replay.totals import Totals
from worker.store.connection import Connection
from worker.store.decisions import recall
from worker.store.definitions import Definitions
from worker.store.draft import read_repairs
from worker.store.presence import Presence, redis_now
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
    """Of the shows that were checked."""
    unchecked_shows: int = 0
    """Redis has these besides, but they or their feedback may have expired from Kafka."""
    differences: list[Difference] = field(default_factory=list)
    contradictions: int = 0
    contradiction_examples: list[Contradiction] = field(default_factory=list)


class _Sides(NamedTuple):
    """What Redis holds, and what the topics give for the same records."""

    campaign: Campaign
    state: StoredState
    recount: Tally
    coverage: Coverage
    doubt: str | None
    """Why a difference between them may be none."""


def audit(
    redis: Connection, admin: Admin, newest: Campaign, on_progress: OnProgress | None = None
) -> Audit:
    report = Audit(newest.name)
    _wait_until_repaired(redis, admin, newest.name)
    sides = _read_sides(redis, admin, newest, report, on_progress)
    if sides.coverage.covered_from:
        sides.coverage.extend_to(_agreed_from(admin, sides))
        _compare_what_is_left(sides, report)
    else:
        report.totals = Totals.of_tally(sides.campaign, sides.recount)
        report.differences += compare(sides.state.tally, sides.recount)
    if report.differences and sides.doubt:
        raise UnavailableError(sides.doubt)
    return report


def agreed_from(redis: Connection, admin: Admin, newest: Campaign, on_progress: OnProgress) -> int:
    """The time after which Redis's counts show that no record of the campaign has expired."""
    return _agreed_from(admin, _read_sides(redis, admin, newest, Audit(newest.name), on_progress))


def _read_sides(
    redis: Connection, admin: Admin, newest: Campaign, report: Audit, on_progress: OnProgress | None
) -> _Sides:
    layout = find_layout(admin)
    # Whatever was published or committed before the state is read must be in it.
    due = admin.ends(layout.decisions) | admin.committed(layout.feedback)
    fences = read_repairs(redis, [newest.name])
    campaign, state = _read_state(redis, newest, report)
    fences += read_repairs(redis, [newest.name])
    was_fenced = any(status.fence is not None for status in fences)
    applied = state.applied[layout.impressions.id]
    all_published = _wait_until_published(redis, admin, layout, applied)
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
    doubt = None
    if was_fenced:
        doubt = f"a repair of {newest.name!r} began meanwhile: audit it again"
    elif not all_published:
        doubt = (
            "Redis holds decisions that may not be published yet: start a worker, and audit again"
        )
    return _Sides(campaign, state, recount.tally(), coverage, doubt)


def _agreed_from(admin: Admin, sides: _Sides) -> int:
    """Expiry can explain a difference only before `covered_from`, so later ones are left aside."""
    campaign, state, recount, coverage, doubt = sides
    layout = find_layout(admin)
    unread_from = needed_from(layout, campaign, admin.committed(layout.feedback))
    # Redis can vouch only if it has counted the feedback that has expired.
    if doubt or not state.exists or layout.feedback in Retained(admin, layout).gaps(unread_from):
        return coverage.covered_from
    periods = unequal_periods(state.tally, recount)
    agreed = max((each[-1] for each in periods if each.start <= coverage.covered_from), default=0)
    if state.incomplete:
        # Redis was recounted without the expired records, so only the topic's retention tells how
        # old they were. If the campaign is younger than that, someone has deleted them by hand.
        expires_before = admin.expires_before(layout.feedback, state.now)
        if expires_before is None or expires_before < campaign.generation:
            return coverage.covered_from
        return max(agreed, expires_before + EARLY_FEEDBACK_MS + CLOCK_SKEW_MS)
    return agreed


def _compare_what_is_left(sides: _Sides, report: Audit) -> None:
    campaign, state, recount, coverage, _ = sides
    held = state.tally.as_of(recount.folded_at)
    from_second = coverage.covered_from // 1000 + 1
    report.covered_from = rfc3339(coverage.covered_from or campaign.generation)
    report.differences += compare(held, recount, from_second)

    found, expected = totals_by_period(held), totals_by_period(recount)
    has_all_feedback = 1000 * expected["second"] > coverage.feedback_kept_from
    checked = expected.where(has_all_feedback)
    report.totals = Totals.of(campaign, *(int(checked[measure].sum()) for measure in TOTALS))
    report.unchecked_shows = max(int(found["shown"].sum()) - report.totals.shown, 0)

    # In the earlier periods, Redis must have at least what is left. But a show whose not_shown has
    # expired is rightly missing there.
    has_every_not_shown = held.outcomes["not_shown"] <= recount.outcomes["not_shown"]
    least = expected if has_every_not_shown else checked
    for measure in CLICK_TOTALS:
        in_redis = {(second, arm): n for second, arm, n in found.rows("second", "arm", measure)}
        for second, arm, amount in least.rows("second", "arm", measure):
            if second < from_second and (has := in_redis.get((second, arm), 0)) < amount:
                when = f"in the period from {rfc3339(1000 * second)}"
                what = f"{measure} of {campaign.arms[arm]} {when}"
                report.differences.append(Difference(what, has, amount))


def _wait_until_repaired(redis: Connection, admin: Admin, name: str) -> None:
    """Workers pass a fenced campaign's feedback over, so its counts lag until the repair ends."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (advice := read_repairs(redis, [name])[0].fence) is not None:
        if advice or time.monotonic() > deadline or not _has_workers(redis, admin):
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


def _wait_until_published(
    redis: Connection, admin: Admin, layout: Layout, applied: dict[int, int]
) -> bool:
    topic, deadline = layout.impressions, time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        committed = admin.committed(topic)
        if all(offset_in(committed, topic.id, p) > n for p, n in applied.items()):
            return True
        if not _has_workers(redis, admin):
            break
        time.sleep(0.2)
    return False


def _has_workers(redis: Connection, admin: Admin) -> bool:
    """After a broker has failed, the group can be empty for some seconds while workers rejoin."""
    heard = Presence(redis).read().workers_heard_within(1000 * _PATIENCE_SECONDS)
    return bool(heard or admin.members())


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
