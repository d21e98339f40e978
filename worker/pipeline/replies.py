"""The record that goes out for each impression: its decision, or why it has no ad."""

from collections.abc import Container, Sequence
from typing import Literal

from worker.core.context import Values
from worker.core.model import Decision, Impression
from worker.core.records import RecordWriter, refusal_of
from worker.pipeline.outbox import Outbox
from worker.pipeline.roster import Entry
from worker.store.connection import Connection
from worker.store.decisions import recall
from worker.store.draft import end_hold
from worker.store.presence import redis_now
from worker.store.scripts import in_calls
from worker.store.states import read_states


def reply(
    entry: Entry,
    impressions: Sequence[Impression],
    answers: Sequence[Decision | None],
    values: Values,
    reason_if_none: str,
    now: int,
    outbox: Outbox,
    new: Container[bytes] = (),
) -> None:
    """`new` has the digests of the decisions that were made just now."""
    writer = RecordWriter(entry.campaign, values)
    for impression, decision in zip(impressions, answers, strict=True):
        if decision:
            eligible = entry.eligible.fields(impression, decision, impression.digest in new)
            record = writer.write(impression.id, decision, eligible)
        else:
            record = refusal_of(entry.campaign, impression, reason_if_none, now)
            if reason_if_none == "in_repair":
                outbox.in_repair += 1
            else:
                outbox.stale += 1
        outbox.answer(impression, record, now)


def reply_without_storing(
    redis: Connection,
    entry: Entry,
    impressions: Sequence[Impression],
    reason: Literal["in_repair", "redis_full"],
    outbox: Outbox,
) -> None:
    """With no ad, unless Redis has the decision. That is counted, and may never have gone out."""
    name = entry.campaign.name

    def stored(some: Sequence[Impression]) -> list[Decision | None]:
        known = recall(redis, name, [each.digest for each in some])
        if reason == "redis_full":
            return known
        # During a repair, a repeated id gets no ad. Only the very record that was decided does.
        return [
            d if d and (d.partition, d.offset) == (each.partition, each.offset) else None
            for d, each in zip(known, some, strict=True)
        ]

    for some in in_calls(impressions):
        answers, values = stored(some), Values()
        if any(answers):
            # A recount that has not seen them on the topic must not take effect.
            end_hold(redis, name)
            answers = stored(some)
            values = read_states(redis, [entry.campaign], ["counts"])[0].tally.values
        reply(entry, some, answers, values, reason, redis_now(redis, name), outbox)
