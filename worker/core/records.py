"""Between a decision and its record, which schemas.events.Decision describes."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from json.encoder import encode_basestring as quoted
from typing import Any

from pydantic_core import from_json, to_json

from schemas import events
from schemas.campaign import POLICY_NAMES, SEGMENT, Campaign
from schemas.values import epoch_ms, rfc3339
from worker.core.context import Value, Values
from worker.core.model import NO_ARM, UNIT_WEIGHT, Decision, Show

_BOOLEANS = ("false", "true")
_FLAGS = {
    (policy, stale, holdout, not_shown): (
        f'"policy":"{policy}","stale":{_BOOLEANS[stale]},"holdout":{_BOOLEANS[holdout]},'
        f'"not_shown":{_BOOLEANS[not_shown]}'
    )
    for policy in POLICY_NAMES
    for stale, holdout, not_shown in product((False, True), repeat=3)
}
_NO_SEGMENT = '"segment":null'
# A batch has few different times, and writing one out is slow.
_time = lru_cache(maxsize=1024)(rfc3339)


class DecisionWriter:
    """Puts the JSON together by hand, since that is done for every impression."""

    def __init__(self, campaign: Campaign) -> None:
        self._campaign = campaign
        self._own = f'"campaign":{quoted(campaign.name)},"generation":{campaign.generation}'
        self._arms = list(map(quoted, campaign.arms))
        self._viewers = _ViewerWriter(Values())

    def write(
        self, ids: Sequence[str], decisions: Sequence[Decision], values: Values
    ) -> list[bytes]:
        # Decisions that share a show share the very object, and its id is quicker to look up.
        written: dict[int, str] = {}
        records = []
        for impression_id, (show, partition, offset, _, _) in zip(ids, decisions, strict=True):
            if not (shared := written.get(id(show))):
                shared = written[id(show)] = self._show(show, values)
            records.append(
                f'{{"impression_id":{quoted(impression_id)},{shared},'
                f'"source":{{"partition":{partition},"offset":{offset}}}}}'.encode()
            )
        return records

    def as_dicts(
        self, ids: Sequence[str], decisions: Sequence[Decision], values: Values
    ) -> list[dict[str, Any]]:
        """What `write` gives, as a reader of the topic would parse it."""
        shows = {id(decision.show): decision.show for decision in decisions}
        written = "},{".join([self._show(show, values) for show in shows.values()])
        fields = dict(zip(shows, from_json(f"[{{{written}}}]", cache_strings="keys"), strict=True))
        records = [
            {
                "impression_id": impression_id,
                **fields[id(show)],
                "source": {"partition": partition, "offset": offset},
            }
            for impression_id, (show, partition, offset, _, _) in zip(ids, decisions, strict=True)
        ]
        if values.names and len(shows) < len(records):
            # The caller may change one record, which must leave the others as they are.
            for record in records:
                if "context" in record:
                    record["context"] = dict(record["context"])
        return records

    def _show(self, show: Show, values: Values) -> str:
        arm, chance, held, rival, weight, context, policy, stale, gave_up, at, span, start, _ = show
        if context and values is not self._viewers.values:
            self._viewers = _ViewerWriter(values)
        viewer = self._viewers.write(context) if context else _NO_SEGMENT
        if weight != UNIT_WEIGHT:
            viewer += f',"weight":{weight / UNIT_WEIGHT}'
        if rival != NO_ARM:
            viewer += f',"rival":{self._arms[rival]}'
        if show.lineup:
            viewer += f',"lineup":{show.lineup}'
        if arm == NO_ARM:
            name, digits = "null", f'null,"reason":"{events.NO_ELIGIBLE_ARM}"'
        else:
            name, digits = self._arms[arm], f"{chance:.7g}"
        return (
            f'{self._own},"arm":{name},"probability":{"1.0" if digits == "1" else digits},'
            f"{_FLAGS[policy, stale, held, gave_up]},{viewer},"
            f'"decided_at":"{_time(at)}","feedback_from":"{_time(start)}",'
            f'"window_ends_at":"{_time(at + span)}"'
        )

    def refuse(self, impression_id: str, reason: str, now: int, source: tuple[int, int]) -> bytes:
        """An answer that is not stored, and so must not name an ad."""
        choice = NO_ARM, 0, False, NO_ARM, UNIT_WEIGHT, ()
        show = Show(*choice, self._campaign.policy, True, False, now, 0, now)
        [record] = self.write([impression_id], [Decision(show, *source)], Values())
        return to_json(from_json(record) | {"reason": reason})


class _ViewerWriter:
    """Writes each value once, since nearly every viewer has another combination of them."""

    def __init__(self, values: Values) -> None:
        self.values = values
        self._members = ["", *(f"{quoted(name)}:{quoted(label)}" for name, label in values.names)]
        self._segments = frozenset(values.of(SEGMENT).values())

    def write(self, context: Sequence[int]) -> str:
        members, segment = self._members, _NO_SEGMENT
        if len(context) == 1 and context[0] in self._segments:
            return members[context[0]]
        if found := self._segments.intersection(context):
            [number] = found
            segment, context = members[number], [other for other in context if other != number]
        return f'{segment},"context":{{{",".join([members[number] for number in context])}}}'


def read_values(record: events.Decision) -> list[Value]:
    """Those that the decision is counted under."""
    segment = [] if record.segment is None else [(SEGMENT, record.segment)]
    return [*segment, *record.context.items()]


def read_show(record: events.Decision) -> Show:
    """With no arm, rival or context, whose numbers depend on the campaign."""
    decided_at = epoch_ms(record.decided_at)
    return Show(
        NO_ARM,
        record.probability or 0,
        record.holdout,
        NO_ARM,
        round(record.weight * UNIT_WEIGHT),
        (),
        record.policy,
        record.stale,
        record.not_shown,
        decided_at,
        epoch_ms(record.window_ends_at) - decided_at,
        epoch_ms(record.feedback_from),
        record.lineup,
    )
