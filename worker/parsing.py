"""From a feedback record to what the counting rules need of it."""

from schemas.parsing import Parser
from worker.kafka.types import Record
from worker.store.packing import CLICK, NOT_SHOWN, SKIPPED, Signal, digest_of

_KINDS = {"click": CLICK, "not_shown": NOT_SHOWN, "skipped": SKIPPED}


def signal_of(parser: Parser, record: Record) -> tuple[str, Signal]:
    """With the campaign's name, which only skipped feedback can lack."""
    event = parser.feedback(record.value, record.appended)
    return event.campaign, Signal(
        digest_of(event.impression_id),
        record.partition,
        record.offset,
        record.appended,
        event.happened,
        event.first_appended,
        _KINDS[event.kind],
        event.time_replaced,
    )
