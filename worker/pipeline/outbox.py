"""What a batch has to publish, including the dead letters for records that it could not use."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from schemas.events import DeadLetter, Origin, Reason
from worker.core.model import Impression
from worker.kafka.types import MAX_BATCH_BYTES, Outgoing, Record

_MAX_KEY_BYTES = 1024
# Room in a dead letter for all but the value.
_ENVELOPE_BYTES = 4096


@dataclass
class Outbox:
    max_letter_bytes: int
    ignores_unknown: bool = False
    send: Callable[[Sequence[Outgoing]], None] | None = None
    """Publishes decisions. Without it, they stay in `decisions`."""
    decisions: list[Outgoing] = field(default_factory=list)
    decision_bytes: int = 0
    dead_letters: list[Outgoing] = field(default_factory=list)
    fenced: set[str] = field(default_factory=set)
    stale: int = 0
    in_repair: int = 0
    feedback: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    ignored: int = 0
    latencies_ms: list[int] = field(default_factory=list)
    """One for each impression that was answered."""

    def answer(self, impression: Impression, record: bytes, now: int) -> None:
        """A decision can be a hundred times as large as its impression, so many do not wait."""
        self.decisions.append((impression.id.encode(), record, impression.reply_partition))
        self.latencies_ms.append(now - impression.appended)
        self.decision_bytes += len(record)
        if self.decision_bytes > MAX_BATCH_BYTES:
            self.send_decisions()

    def send_decisions(self) -> None:
        if self.send and self.decisions:
            self.send(self.decisions)
            self.decisions, self.decision_bytes = [], 0

    def turn_away(self, records: list[Record], detail: str) -> None:
        """Records of a campaign that is not known."""
        if self.ignores_unknown:
            self.ignored += len(records)
            return
        for record in records:
            self.reject(record, "unknown_campaign", detail)

    def reject(self, record: Record, reason: Reason, detail: str, skipped: bool = False) -> None:
        key, value = record.key, record.value
        # Base64 takes four bytes for every three.
        room = max(self.max_letter_bytes - _ENVELOPE_BYTES, 0) * 3 // 4
        truncated = len(key or b"") + len(value or b"") > room
        if truncated:
            key = key and key[:_MAX_KEY_BYTES]
            value = value and value[:room]
        letter = DeadLetter(
            reason=reason,
            detail=detail,
            source=Origin(topic=record.topic, partition=record.partition, offset=record.offset),
            appended_at_ms=record.appended,
            key=key,
            value=value,
            size=len(record.value or b""),
            truncated=truncated,
            skipped=skipped,
        )
        self.dead_letters.append((None, letter.model_dump_json().encode(), None))
        self.rejected[reason] += 1
