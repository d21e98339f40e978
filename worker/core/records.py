"""Between a decision and its record, which schemas.events.Decision describes."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from json.encoder import encode_basestring as quoted
from typing import Any

from pydantic_core import from_json, to_json

from schemas import events
from schemas.campaign import POLICY_NAMES, Campaign
from schemas.values import epoch_ms, rfc3339
from worker.core.model import NO_ARM, NO_SEGMENT, Decision, Show

_BOOLEANS = ("false", "true")
_FLAGS = {
    (policy, stale, holdout, not_shown): (
        f'"policy":"{policy}","stale":{_BOOLEANS[stale]},"holdout":{_BOOLEANS[holdout]},'
        f'"not_shown":{_BOOLEANS[not_shown]}'
    )
    for policy in POLICY_NAMES
    for stale, holdout, not_shown in product((False, True), repeat=3)
}
# A batch has few different times, and writing one out is slow.
_time = lru_cache(maxsize=1024)(rfc3339)


class DecisionWriter:
    """Puts the JSON together by hand, since that is done for every impression."""

    def __init__(self, campaign: Campaign) -> None:
        self._campaign = campaign
        self._own = f'"campaign":{quoted(campaign.name)},"generation":{campaign.generation}'
        self._arms = list(map(quoted, campaign.arms))

    def write(
        self, ids: Sequence[str], decisions: Sequence[Decision], segments: Sequence[str]
    ) -> list[bytes]:
        # Decisions that share a show share the very object, and its id is quicker to look up.
        written: dict[int, str] = {}
        records = []
        for impression_id, (show, partition, offset, _, _) in zip(ids, decisions, strict=True):
            if not (shared := written.get(id(show))):
                shared = written[id(show)] = self._show(show, segments)
            records.append(
                f'{{"impression_id":{quoted(impression_id)},{shared},'
                f'"source":{{"partition":{partition},"offset":{offset}}}}}'.encode()
            )
        return records

    def as_dicts(
        self, ids: Sequence[str], decisions: Sequence[Decision], segments: Sequence[str]
    ) -> list[dict[str, Any]]:
        """What `write` gives, as a reader of the topic would parse it."""
        shows = {id(decision.show): decision.show for decision in decisions}
        written = "},{".join([self._show(show, segments) for show in shows.values()])
        fields = dict(zip(shows, from_json(f"[{{{written}}}]", cache_strings="keys"), strict=True))
        return [
            {
                "impression_id": impression_id,
                **fields[id(show)],
                "source": {"partition": partition, "offset": offset},
            }
            for impression_id, (show, partition, offset, _, _) in zip(ids, decisions, strict=True)
        ]

    def _show(self, show: Show, segments: Sequence[str]) -> str:
        arm, probability, policy, holdout, segment, stale, not_shown, at, window, start = show
        if arm == NO_ARM:
            name, digits = "null", f'null,"reason":"{events.NO_ELIGIBLE_ARM}"'
        else:
            name, digits = self._arms[arm], f"{probability:.7g}"
        return (
            f'{self._own},"arm":{name},"probability":{"1.0" if digits == "1" else digits},'
            f"{_FLAGS[policy, stale, holdout, not_shown]},"
            f'"segment":{quoted(segments[segment - 1]) if segment else "null"},'
            f'"decided_at":"{_time(at)}","feedback_from":"{_time(start)}",'
            f'"window_ends_at":"{_time(at + window)}"'
        )

    def refuse(self, impression_id: str, reason: str, now: int, source: tuple[int, int]) -> bytes:
        """An answer that is not stored, and so must not name an ad."""
        show = Show(NO_ARM, 0, self._campaign.policy, False, NO_SEGMENT, True, False, now, 0, now)
        [record] = self.write([impression_id], [Decision(show, *source)], [])
        return to_json(from_json(record) | {"reason": reason})


def read_show(record: events.Decision) -> Show:
    """With no arm and no segment, whose numbers depend on the campaign."""
    decided_at = epoch_ms(record.decided_at)
    return Show(
        NO_ARM,
        record.probability or 0,
        record.policy,
        record.holdout,
        NO_SEGMENT,
        record.stale,
        record.not_shown,
        decided_at,
        epoch_ms(record.window_ends_at) - decided_at,
        epoch_ms(record.feedback_from),
    )
