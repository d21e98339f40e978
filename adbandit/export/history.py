"""Reading a campaign's history from the topics, and handing its rows to a writer."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass

from adbandit.export.columns import Export
from schemas.campaign import SEGMENT, Campaign, Offsets
from schemas.errors import UserError
from schemas.limits import CLOCK_SKEW_MS, EARLY_FEEDBACK_MS, grace_ms
from schemas.times import rfc3339
from worker.control.campaigns import Campaigns
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout, find_layout
from worker.replay.audit import agreed_from
from worker.replay.coverage import Coverage, Retained, needed_from, whole_from
from worker.replay.frontier import readable_history
from worker.replay.join import RECORDS_PER_REPORT, Join, OnProgress, Story
from worker.replay.shown import ShownAd, ShownAds
from worker.store.connection import Connection
from worker.store.presence import redis_now

Progress = Callable[[str], AbstractContextManager[OnProgress]]
"""Takes the label of a step."""


@dataclass
class Summary:
    campaign: Campaign
    covered_from: int | None = None
    """Set if Kafka has lost some of the history that was asked for. The file is whole after it."""
    rows_left_out: int = 0
    """Kafka has their decisions, but their feedback may have expired."""
    rows: int = 0
    clicks: int = 0
    conversions: int = 0
    revenue: int = 0
    """In millionths."""
    open_rows: int = 0
    rows_without_eligible_arms: int = 0


def export_history(
    redis: Connection,
    admin: Admin,
    name: str,
    times: range,
    write: Callable[[Export], None],
    progress: Progress,
) -> Summary:
    """Write the ads that were shown at these times, in epoch milliseconds."""
    layout, now = find_layout(admin), redis_now(redis)
    ends, feedback_read_to = readable_history(admin, layout, now)
    # The definition is read after the ends, so that it has every arm that a decision names.
    campaign = Campaigns(redis, admin).newest(name)
    needed, summary = needed_from(layout, campaign), Summary(campaign)
    starts = _starts(admin, layout, campaign, needed, times.start)
    with Join(admin, layout, [campaign]) as join:
        with progress("Reading the topics") as on_progress:
            join.read(starts, ends, on_progress)
        if join.undecoded:
            raise join.undecoded
        # What Kafka has is asked again, since records may have expired while it was read.
        whole_since = whole_from(admin, layout, Retained(admin, layout), needed, now)
        coverage = Coverage(whole_since)
        with closing(ShownAds(campaign, coverage, feedback_read_to)) as shown:
            with progress("Matching feedback to ads") as on_progress:
                shown.add(_reported(join.stories(name), join.mark, on_progress), times)
            if _is_cut(coverage, times):
                with progress("Comparing with Redis") as on_progress:
                    coverage.extend_to(agreed_from(redis, admin, campaign, on_progress))
            if _is_cut(coverage, times):
                summary.covered_from = coverage.covered_from
            # An attribute that the campaign has dropped keeps its column while rows have it.
            attributes = [*dict.fromkeys([SEGMENT, *campaign.context, *sorted(shown.attributes)])]
            with progress("Writing the file") as on_progress:
                # An ad whose click may have expired is left out, since it would pass for unclicked.
                ads = shown.in_order(after=coverage.feedback_kept_from)
                ads = _summed(ads, summary, shown.count, on_progress)
                write(Export(campaign.arms, attributes, ads))
            summary.rows_left_out = shown.count - summary.rows
    if summary.covered_from and not summary.rows:
        raise UserError(
            f"nothing can be exported: Kafka has the whole history of {name!r} only after "
            f"{rfc3339(summary.covered_from)}, and no ad of this period was shown since"
        )
    return summary


def _is_cut(coverage: Coverage, times: range) -> bool:
    return coverage.covered_from >= max(times.start, 1)


def _starts(
    admin: Admin, layout: Layout, campaign: Campaign, needed: Offsets, since: int
) -> Offsets:
    """They lie far enough before `since` for any earlier decision or feedback for the same id."""
    starts, window = Retained(admin, layout).earliest([needed]), campaign.longest_window
    lead = window + grace_ms(window) + campaign.max_age + EARLY_FEEDBACK_MS + CLOCK_SKEW_MS
    if since > lead:
        for topic in (layout.decisions, layout.feedback):
            starts[topic.id] = list(
                map(max, starts[topic.id], admin.offsets_at(topic, since - lead))
            )
    return starts


def _reported(stories: Iterable[Story], records: int, on_progress: OnProgress) -> Iterator[Story]:
    done = 0
    for number, story in enumerate(stories):
        done += len(story.decisions) + len(story.feedback)
        if number % RECORDS_PER_REPORT == 0:
            on_progress(done, records)
        yield story


def _summed(
    ads: Iterable[ShownAd], summary: Summary, rows: int, on_progress: OnProgress
) -> Iterator[ShownAd]:
    for ad in ads:
        summary.rows += 1
        summary.clicks += ad.clicked_at is not None
        summary.conversions += ad.conversions
        summary.revenue += ad.revenue
        summary.open_rows += ad.window_open
        summary.rows_without_eligible_arms += ad.eligible is None
        if summary.rows % RECORDS_PER_REPORT == 0:
            on_progress(summary.rows, rows)
        yield ad
